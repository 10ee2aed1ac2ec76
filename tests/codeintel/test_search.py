import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.codeintel.chunks import chunks
from kthulu.codeintel.symbols import symbols
from tests.support.machine import ROOT


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("retrying http requests", "shop/http.js:1-2 retryHTTPRequest\n1\t// Waits longer"),
        ("round_price", "shop/money.py:1-2 round_price\n"),
        ("Cart.apply_coupon", "shop/cart.py:4-5 Cart.apply_coupon\n"),
        ("send an email", "shop/mail.py:1-2 send_email\n"),
        ("staging cluster", "README.md:5-7 Deploying\n"),
    ],
)
def test_the_first_hit(shop, code, query, first):
    assert code().search(query, 5, 2000, None).startswith(first)


def test_tests_come_after_the_code_unless_they_are_asked_for(project, code):
    (project / "tests").mkdir()
    for n in range(9):
        (project / f"other{n}.py").write_text(f"def other{n}():\n    pass\n")
    (project / "text.py").write_text("def slug(words):\n    return join(words)\n")
    (project / "tests/a.py").write_text("def long_slug():\n    assert slug(long)\n")

    def first(query):
        return code().search(query, 5, 2000, None).partition(":")[0]

    assert first("slug of long words") == "text.py"
    assert first("long slug test") == first("long_slug") == "tests/a.py"


def test_the_command(shop, kthulu):
    (shop / "bell.py").write_text("def ring_bell():\n    return '\x1b[2J'\n")
    shown = kthulu("search", "-n", 1, "ring", "bell").stdout
    assert shown == "bell.py:1-2 ring_bell\n1\tdef ring_bell():\n2\t    return '\\x1b[2J'\n"
    assert "Nothing found" in kthulu("search", "zebra").stderr
    assert kthulu("search", " ").returncode == kthulu("search", "x" * 3000).returncode == 2
    assert "HF_HUB_OFFLINE" in kthulu("search", "--embed", "--yes").stderr


def test_a_long_hit_shows_the_lines_that_match_within_its_room(project, code):
    body = [f"    step_{n}()" for n in range(50)]
    (project / "a.py").write_text("\n".join(["def run():", *body, "    launch_rocket()"]))
    for room in (2000, 150):
        found = code().search("rocket", 5, room, None)
        assert found.endswith("52\t    launch_rocket()") and len(found) <= room


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(['"', "*", "NEAR(", " OR ", "-", ":", "\0", "é", "cart", "_", "^"]))
)
def test_nothing_in_a_query_is_an_operator(shop, code, parts):
    assert "shop/mail.py" in code().search("".join(parts) + " smtp", 20, 9000, None)
    assert len(code().search("".join(parts) + "?", 20, 500, None)) <= 500


@pytest.mark.parametrize(
    "name", ["src/kthulu/core/history.py", "docs/reference/safety.md", "pyproject.toml"]
)
def test_every_line_is_in_one_chunk(name):
    text = (ROOT / name).read_text()
    lines = text.split("\n")
    cut = list(chunks(name, lines, symbols(name, text).definitions))
    covered = [n for each in cut for n in range(each.start, each.end + 1) if lines[n - 1].strip()]
    assert covered == [n for n, line in enumerate(lines, 1) if line.strip()]
    assert max(each.end - each.start for each in cut) < 60


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Título de la página", "titulo"),
        ("Titulo", "Título"),
        ("re\u0301sume\u0301", "résumé"),
        ("日本語のテキストを検索する", "検索"),
        ("处理用户登录请求", "登录"),
        ("사용자를 삭제합니다", "삭제"),
    ],
)
def test_words_of_other_languages(project, code, text, query):
    (project / "a.txt").write_text("filler\n" * 30 + text)
    assert code().search(query, 5, 2000, None).endswith(f"31\t{text}")
