import re
from itertools import product

from tests.support.machine import ROOT

SURFACES = ("void", "sunken", "panel", "raised")
TOKENS = (ROOT / "web/src/styles/tokens.css").read_text()
COLORS = {name: bytes.fromhex(value) for name, value in re.findall(r"--(\w+): #(\w{6});", TOKENS)}


def contrast(*colors):
    def luminance(color):
        linear = (c / 3294.6 if c < 11 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in color)
        return sum(map(float.__mul__, (0.2126, 0.7152, 0.0722), linear))

    darker, lighter = sorted(map(luminance, colors))
    return (lighter + 0.05) / (darker + 0.05)


def test_colours_reach_wcag_aa_also_on_their_own_tint():
    texts = COLORS.keys() - {*SURFACES, "line", "edge"}
    assert len(texts) > 5
    for text, surface in product(texts, SURFACES):
        tinted = [0.1 * a + 0.9 * b for a, b in zip(COLORS[text], COLORS[surface], strict=True)]
        assert contrast(COLORS[text], tinted) >= 4.5, (text, surface)
        assert contrast(COLORS["edge"], COLORS[surface]) >= 3, surface
