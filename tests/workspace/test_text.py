"""Large files, which are encoded a piece at a time."""

import random
import tracemalloc

import pytest

from kthulu.workspace import spans, text
from kthulu.workspace.text import Text


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (spans, text):
        monkeypatch.setattr(module, "PIECE", 2000)
    monkeypatch.setattr(spans, "SAMPLED_LINES", 5)


def rows(endings, count=5000):
    chance = random.Random(0)
    words = (chance.choice(["old", "same"]) for _ in range(count))
    return [f"row {n:06} é {word} end{chance.choice(endings)}" for n, word in enumerate(words)]


@pytest.mark.parametrize("endings", [["\r\n"], ["\r\n", "\n"]])
@pytest.mark.parametrize(("old", "new"), [("old", "newer"), ("row", "line")])
def test_a_replacement_everywhere_keeps_the_endings_and_copies_little(endings, old, new):
    data = "".join(rows(endings, 20_000)).encode()
    wanted = data.replace(old.encode(), new.encode())
    Text(b"a\r\nb\n").encode("b\nc\n")  # for its imports
    tracemalloc.start()
    try:
        read = Text(data)
        written = read.encode(read.content.replace(old, new))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert written == wanted and peak < 5 * len(data)


def test_lines_keep_their_endings_when_many_come_and_go_before_them():
    lines = rows(["\r\n", "\n"])
    added = [f"added {n}\n" for n in range(700)]
    after = [*lines[:100], *added, *lines[100:2000], *lines[2900:], "last"]
    written = Text("".join(lines).encode()).encode("".join(after).replace("\r\n", "\n"))
    kept = [line for line in written.decode().splitlines(True) if line.startswith("row")]
    assert kept == lines[:2000] + lines[2900:]
    assert Text(written).content == "".join(after).replace("\r\n", "\n")
