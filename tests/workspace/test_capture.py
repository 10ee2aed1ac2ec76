import pytest

from kthulu.workspace.capture import KEPT_BYTES, Capture, strip_terminal_codes


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"\x1b[31mred\x1b[0m \x1b]0;title\x07x", "red x"),
        (b"10%\r50%\r100%\r\nnext\r\n", "100%\nnext\n"),
        (b"\xff\x00a\tb", "\ufffda\tb"),
    ],
)
def test_what_a_terminal_would_show(data, shown):
    assert strip_terminal_codes(data) == shown


@pytest.mark.parametrize("lines", [1000, 3 * KEPT_BYTES // 7])
def test_long_output_keeps_its_ends_and_is_saved_whole(tmp_path, lines):
    data = b"first\n" + b"filler\n" * lines + b"last\n"
    capture = Capture(lambda: tmp_path / "spill")
    for at in range(0, len(data), 60_000):
        capture.add(data[at : at + 60_000])
    text = capture.text(1000)
    assert len(text) <= 1000 and text.startswith("first\n") and text.endswith("last\n")
    assert str(tmp_path / "spill") in text
    assert (tmp_path / "spill").read_bytes() == data


def test_a_disk_that_cannot_be_written_costs_only_the_middle(tmp_path):
    capture = Capture(lambda: tmp_path / "missing" / "spill")
    capture.add(b"x\n" * 1000 + b"end")
    text = capture.text(300)
    assert "could not be saved" in text and text.endswith("end")


def test_the_latest_output_is_shown_and_not_taken(tmp_path):
    capture = Capture(lambda: tmp_path / "spill")
    capture.add(b"x" * 5000 + b"\n10%\r50%")
    assert capture.latest().endswith("x\n50%") and len(capture.latest()) <= 2000
    assert capture.text(10_000) == "x" * 5000 + "\n50%"
