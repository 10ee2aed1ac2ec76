"""Names out of transcripts, and phrases out of text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.voice.service.synthesis import phrases
from kthulu.voice.service.vocabulary import Vocabulary
from kthulu.voice.service.whisper_process import repeats

NAMES = Vocabulary(
    [
        "parse_config",
        "UserStore",
        "main.py",
        "run_tests",
        "file_path",
        "is_valid",
        "HTTPClient",
        "setUp",
        "total",
        "load_user_settings",
        "get_user",
        "getUser",
        "__init__.py",
    ]
)


@pytest.mark.parametrize(
    ("heard", "meant"),
    [
        ("Add a test for parse config.", "Add a test for parse_config."),
        ("Move ParseConfig into main dot pie", "Move parse_config into main.py"),
        ("Open src/Main.py and init.py", "Open src/main.py and __init__.py"),
        ("Split the user store class", "Split the UserStore class"),
        ("Split the userStoreClass", "Split the UserStore class"),
        ("Why do parse, config and loadusersettings", "Why do parse_config and load_user_settings"),
        ("Mock HTTP client there", "Mock HTTPClient there"),
        ("Load user settings is slow", "load_user_settings is slow"),
        ("Check the file underscore path", "Check the file_path"),
        ("Fix the is valid method", "Fix the is_valid method"),
    ],
)
def test_spoken_forms_become_names(heard, meant):
    assert NAMES.restored(heard) == meant


@pytest.mark.parametrize(
    "heard",
    [
        "Run tests. Then run tests again",
        "Print the file path if it is valid",
        "Call get user or get_user",
        "Total up the setup, and set up the rest",
        "Rename old_parse_config and parse_config_file",
        "What did it parse? Config files",
    ],
)
def test_english_and_doubtful_names_are_left(heard):
    assert NAMES.restored(heard) == heard


def test_a_long_sentence_is_cut_at_a_clause():
    text = "I changed the parser in config.py, which now reads the whole file before it checks it."
    first, rest = phrases(f"{text}\n---\n", lambda: 60)
    assert (first, f"{first} {rest}") == ("I changed the parser in config.py,", text)
    assert list(phrases("Use one, e.g. this. Done", lambda: 60)) == ["Use one, e.g. this.", "Done"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["and", " ", ". ", ", ", "\n", "word ", "語" * 50, "x" * 90])))
def test_phrases_are_short_and_lose_no_word(pieces):
    found = list(phrases(text := "".join(pieces), lambda: 60))
    assert all(len(each) <= 73 for each in found)
    assert list(filter(str.isalnum, "".join(found))) == list(filter(str.isalnum, text))


def test_a_reading_that_repeats_itself_is_doubted():
    for text in ("Yes. Yes.", "Stop the server. Stop the", "Fix it, and run it and run it"):
        assert repeats(text, times=2) and not repeats(text, times=4)
    assert not repeats("Add the theme to the test, then test the rest", times=2)
