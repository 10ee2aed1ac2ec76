import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kthulu.codeintel import project_index
from kthulu.codeintel.chunks import chunks
from kthulu.codeintel.index import IndexDatabase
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
    assert code().search(query, 5, 2000, None).text.startswith(first)


def test_tests_come_after_the_code_unless_they_are_asked_for(project, code):
    (project / "tests").mkdir()
    for n in range(9):
        (project / f"other{n}.py").write_text(f"def other{n}():\n    pass\n")
    (project / "text.py").write_text("def slug(words):\n    return join(words)\n")
    (project / "tests/a.py").write_text("def long_slug():\n    assert slug(long)\n")

    def first(query):
        return code().search(query, 5, 2000, None).text.partition(":")[0]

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
        found = code().search("rocket", 5, room, None).text
        assert found.endswith("52\t    launch_rocket()") and len(found) <= room


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(['"', "*", "NEAR(", " OR ", "-", ":", "\0", "é", "cart", "_", "^"]))
)
def test_nothing_in_a_query_is_an_operator(shop, code, parts):
    assert "shop/mail.py" in code().search("".join(parts) + " smtp", 20, 9000, None).text
    assert len(code().search("".join(parts) + "?", 20, 500, None).text) <= 500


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
    assert code().search(query, 5, 2000, None).text.endswith(f"31\t{text}")


@pytest.fixture
def many(project, monkeypatch):
    """Only four of these files fit into what a search waits for, and they are too many to map."""
    monkeypatch.setattr(project_index, "MAX_AWAITED_BYTES", 5000)
    monkeypatch.setattr(project_index, "MAX_MAPPED_FILES", 10)
    for n in range(60):
        (project / f"a{n}.py").write_text(f"def order{n}():\n    load_rate(load_rate())\n")
    (project / "y.py").write_text("def load_rate():\n    pass\n")
    (project / "z.py").write_text("def refund(order):\n    'Pays an invoice back.'\n")


@pytest.mark.parametrize(
    ("query", "first"), [("invoices of orders", "z.py"), ("load_rate", "y.py")]
)
def test_among_too_many_new_files_the_likeliest_are_searched(many, code, query, first):
    found = code().search(query, 5, 2000, None)
    assert found.text.startswith(f"{first}:1-2") and "58 of 62 files" in found.gap
    code().complete()
    found = code().search(query, 5, 2000, None)
    assert found.text.startswith(f"{first}:1-2") and not found.gap


def test_a_partial_answer_has_nothing_from_a_file_that_changed(many, project, code):
    code().complete()
    for path in project.iterdir():
        path.write_text("def other():\n    pass\n")
    found = code().search("invoice", 5, 2000, None)
    assert found.gap and not found.text


def test_a_search_does_not_wait_for_the_map_nor_lose_its_chunks_to_it(shop, code, monkeypatch):
    index, real, found = code(), IndexDatabase._parse, []

    def parse(*arguments):
        monkeypatch.setattr(IndexDatabase, "_parse", real)
        found.append(index.search("email", 5, 2000, None).text)
        return real(*arguments)

    monkeypatch.setattr(IndexDatabase, "_parse", parse)
    index.map("", 2000)
    monkeypatch.setattr(IndexDatabase, "_parse", None)
    assert "send_email" in found[0] and found == [index.search("email", 5, 2000, None).text]


def test_the_command_says_how_to_complete_a_partial_answer(project, kthulu):
    for n in range(20):
        (project / f"{n}.bin").write_bytes(bytes(190_000))
    (project / "z.py").write_text("def refund():\n    pass\n")
    partial = kthulu("search", "refund")
    assert partial.stdout.startswith("z.py") and "kthulu search --index" in partial.stderr
    (project / "z.py").write_text("def repay():\n    pass\n")
    for path in project.glob("*.bin"):
        path.write_bytes(bytes(190_001))
    whole = kthulu("search", "--index", "repay")
    assert whole.stdout.startswith("z.py") and "partial" not in whole.stderr
