"""The tables of docs/how-to/choose-a-model.md say what the catalogue would pick."""

from pathlib import Path

from kthulu.boss.catalogue import ENTRIES, WINDOW_ALLOWANCE, fitting
from kthulu.boss.hardware import GIB, Gpu, Machine

PAGE = Path(__file__).parents[2] / "docs/how-to/choose-a-model.md"


def table(corner):
    text = PAGE.read_text()
    head, _, *rows = text[text.index(f"| {corner}") :].partition("\n\n")[0].splitlines()
    return [[cell.strip(" `+") for cell in row.split("|")[1:-1]] for row in (head, *rows)]


def test_the_catalogue_is_listed():
    listed = [(name, float(size)) for name, size, _ in table("Catalogue")[1:]]
    assert listed == [(entry.name, entry.weights_gib) for entry in ENTRIES]


def test_the_picks_for_a_card():
    for size, whole, *picks in table("GPU")[1:]:
        cards = (Gpu("nvidia", "card", int(size) * GIB),) if int(size) else ()
        held = [e for e in ENTRIES if e.weights_gib * GIB + WINDOW_ALLOWANCE <= int(size) * GIB]
        assert f"/{whole}-" in held[0].name if cards else not whole
        for memory, pick in zip((16, 32, 64), picks, strict=True):
            assert f"/{pick}-" in fitting(Machine(memory * GIB, 8, cards))[0].name


def test_the_picks_for_a_mac():
    for size, pick in list(zip(*table("Mac"), strict=True))[1:]:
        mac = Machine(int(size) * GIB, 8, (Gpu("apple", "the Apple GPU", 0),))
        assert f"/{pick}-" in fitting(mac)[0].name
