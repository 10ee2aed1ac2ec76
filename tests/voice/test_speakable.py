import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.protocol import events as ev
from kthulu.voice.narrator import Narrator
from kthulu.voice.speakable import SentenceSplitter

CASES = {
    "See stats.py, e.g. Line 3.5 of it. Is it v1.2? Yes!": [
        "See stats.py, e.g. Line 3.5 of it.",
        "Is it v1.2?",
        "Yes!",
    ],
    "## The fix\n\n**Done. All of it.** I ran `parse_config()`.": [
        "The fix",
        "Done.",
        "All of it.",
        "I ran parse config.",
    ],
    "Run:\n```sh\nrm -rf build. Then\n```\nThat is all.": ["Run:", "That is all."],
    "1. First:\n   ````md\n   ```\n   hidden. Text\n   ```\n   ````\n2. [x] Second": [
        "First:",
        "Second",
    ],
    "Like so:\n\n    x = some_function(1)\n\n~~~\nnever closed. So\nall is code": ["Like so:"],
    "| File | Tests |\n|:--|--:|\n| a.py | 3 |\n\n---\n> Quoted ✅": [
        "File, Tests",
        "a.py, 3",
        "Quoted",
    ],
    "Read [the docs. Now](https://a.dev/x_(y)) or <https://www.b.dev/c?d=e>, https://c.dev/f.": [
        "Read the docs. Now or b.dev, c.dev."
    ],
    "A line that was\r\nwrapped by hand.\r\n- an item\r\n- another": [
        "A line that was wrapped by hand.",
        "an item",
        "another",
    ],
    "Use `a. B` or `{k: [v * 2] for (k, v) in d}` in 3f9c2ab41d07e5.": [
        "Use a. B or the code shown in."
    ],
    "好了。「还有吗？」没有": ["好了。", "「还有吗？」", "没有"],
    "Here is the fix: ```python\nhidden = 1\n```\nOr:\n```\nhidden(2)```\nThat is all.": [
        "Here is the fix:",
        "Or:",
        "That is all.",
    ],
    "A block begins with ```\n\nLike ```this```": ["A block begins with", "Like this"],
    "1. Run:\n   ```sh\n   hidden\n2. Look.\n```\n3. hidden\n```\n# End\n    hidden": [
        "Run:",
        "Look.",
        "End",
    ],
    "2**10 != 2*3 at 5°C, or 123456789012 in C#": [
        "2 to the power of 10 is not 2 times 3 at 5°C, or 123456789012 in C#"
    ],
    '> [!NOTE]\n> <a href="https://a.b">Q&amp;A</a> <!-- x --> is [here][1].': [
        "NOTE",
        "Q&A is here.",
    ],
}


def sentences(*pieces):
    splitter = SentenceSplitter()
    return [each for piece in pieces for each in splitter.feed(piece)] + splitter.close()


@pytest.mark.parametrize(("markdown", "spoken"), CASES.items())
def test_only_the_words_are_spoken(markdown, spoken):
    assert sentences(markdown) == sentences(*markdown) == spoken


PARTS = ["\n", "\n\n", " ", "    ", ". ", "`", "```", "~~~", "**", "- ", "1. ", "# ", "|", "> "]
PARTS += ["[", "]", "]: ", "(", ")", "e.g. ", "Some more words", "so", "http://a.b/c", "x" * 150]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), max_size=30).map("".join), st.integers(1, 7))
def test_it_does_not_matter_where_tokens_end(text, size):
    assert sentences(*(text[at : at + size] for at in range(0, len(text), size))) == sentences(text)


def test_a_sentence_is_given_as_soon_as_the_next_begins():
    assert SentenceSplitter().feed("I found the bug. It") == ["I found the bug."]
    endless = SentenceSplitter().feed("and on " * 1000)
    assert len(endless) > 10 and max(map(len, endless)) <= 400


def narrated(*steps):
    said = []
    narrator = Narrator(said.append)
    for step in steps:
        narrator.interrupt() if step == "interrupt" else narrator(step)
    return said


def test_a_retry_repeats_nothing_and_drops_the_broken_sentence():
    whole = "I found the bug. It is in mean."
    steps = [ev.Token(whole[:22]), ev.Retry("Cut off.", 1, 0), ev.Token(whole)]
    assert narrated(*steps, ev.AssistantMessage(whole)) == ["I found the bug.", "It is in mean."]


def test_an_interruption_silences_only_the_reply_that_is_streaming():
    steps = [ev.Thinking("Hm. So. "), ev.Token("This is the first. And"), "interrupt"]
    steps += [ev.Token(" more."), ev.AssistantMessage("…"), "interrupt"]
    assert narrated(*steps, ev.AssistantMessage("Whole.")) == ["This is the first.", "Whole."]
