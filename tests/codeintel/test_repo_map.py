import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from kthulu.codeintel import facts, index
from kthulu.config.project_state import project_state
from tests.support.machine import CACHE, ROOT, need
from tests.support.shop import write_bulk


def git(folder, *arguments):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True)


def test_what_most_files_use_comes_first(shop, kthulu):
    assert kthulu("map").stdout.startswith("shop/money.py\n 1: def round_price(amount)\n")


@pytest.mark.parametrize("prompt", ["coupons are applied twice", "apply_coupon", "see cart.py"])
def test_the_prompt_comes_before_references(shop, code, prompt):
    first = "shop/cart.py\n 3: class Cart\n  4: def apply_coupon(self, code)"
    assert code().map(prompt, 60).startswith(first)


def test_a_prompt_gets_what_bears_on_it_or_nothing(shop, code):
    assert code().map("What is the capital of France?", 2000) == ""
    assert code().map("Show me a haiku about autumn", 2000) == ""  # six files have a show_page
    by_words, by_name = code().map("The emails bounce", 2000), code().map("Fix apply_coupon", 2000)
    assert "send_email" in by_words and "round_price" not in by_words
    assert "round_price" in by_name and "send_email" not in by_name


def test_it_fits_its_budget_by_a_real_tokenizer(project, kthulu):
    from tokenizers import Tokenizer

    path = CACHE / "SmolLM2-135M-Instruct/tokenizer.json"
    need(path.exists(), "the small model")
    subprocess.run(["cp", "-r", ROOT / "src/kthulu/workspace", project], check=True)
    for budget, flags in ((2000, ()), (300, ("--tokens", 300))):
        count = len(Tokenizer.from_file(str(path)).encode(kthulu("map", *flags).stdout).ids)
        assert 0.7 * budget < count <= budget


def test_only_what_changed_is_parsed_and_the_result_is_that_of_a_new_index(shop, code, monkeypatch):
    code().map("", 500)
    (shop / "shop/mail.py").write_text("def post_letter():\n    round_price(1)\n")
    (shop / "shop/views/page0.py").unlink()
    parsed, real = [], index.symbols
    monkeypatch.setattr(
        index, "symbols", lambda name, text: parsed.append(name) or real(name, text)
    )
    path = project_state(shop) / index.FILE_NAME

    def state():
        text = code().map("", 500)
        with closing(sqlite3.connect(path)) as db:
            return text, db.execute("SELECT * FROM names WHERE users OR definers").fetchall()

    text, counts = state()
    assert parsed == ["shop/mail.py"]
    assert "post_letter" in text and "def send_email" not in text and "page0" not in text
    path.write_bytes(b"damaged" * 1000)
    assert state() == (text, counts)


def test_ignored_denied_and_linked_files_stay_out(shop, code, configure, tmp_path):
    (tmp_path / "outside.py").write_text("def outside_secret(): pass\n")
    (shop / "link.py").symlink_to(tmp_path / "outside.py")
    assert "send_email(to" in code().map("", 500) + code().search("email", 5, 2000, None).text
    (shop / ".gitignore").write_text("views/\n")
    configure('permissions.deny = ["Read(mail.py)"]\npermissions.ask = ["Read(*.js)"]')
    said = code().map("", 500) + code().search("email page secret retry", 20, 9000, None).text
    assert "round_price" in said
    assert not any(word in said for word in ("shop/mail.py", "show_page", "outside", "retry"))


def test_files_as_people_save_them(project, code):
    (project / "bom.py").write_bytes(
        b"\xef\xbb\xbfdef first():\r\n\r\n  pass\r\ndef second(): 0\r\n"
    )
    (project / "WIDE.PY").write_bytes("def wide(): pass\n".encode("utf-16"))
    (project / "latin.py").write_bytes(b"def caf\xe9(): pass\n")
    (project / "binary.py").write_bytes(b"def binary(): \0")
    (project / "packed.js").write_text("function packed(){};" * 5000)
    (project / os.fsdecode(b"\xff.py")).write_text("def odd(): pass\n")
    os.mkfifo(project / "pipe.py")
    found = {line for line in code().map("", 500).split("\n") if line[0] == " "}
    assert found == {" 1: def first()", " 4: def second()", " 1: def wide()", " 1: def café()"}


def test_the_child_that_parses_imports_nothing_from_the_project(project, kthulu):
    write_bulk(project)
    (project / "json.py").write_text("open('ran', 'w')\n")
    assert "def bulk_11_49(x)" in kthulu("map", "bulk_11_49").stdout
    assert not (project / "ran").exists()


def test_an_empty_project_and_a_bad_budget_are_explained(kthulu):
    assert "Nothing to map" in kthulu("map").stderr
    assert kthulu("map", "--tokens", "0").returncode == 2


def test_layout_opens_a_folder_that_holds_most_files():
    names = [*(f"src/app/{part}/{n}.py" for part in "ab" for n in range(4)), "docs/x.md", "y.go"]
    assert facts.layout(names) == "docs/ (1), src/app/a/ (4), src/app/b/ (4)"
    assert facts.languages(names) == "Python (8), Go (1)"


def test_git_state_runs_nothing_that_the_config_names(shop, tmp_path):
    def state():
        return facts.git_state(shop, lambda name: name != "shop/mail.py")

    assert state() == ""
    git(shop, "init", "-b", "work")
    assert state().startswith("No commits yet on work; uncommitted: README.md")
    (shop / ".gitattributes").write_text("*.py filter=a.B\n*.md filter=c\n")
    git(shop, "add", ".")
    git(shop, "commit", "-m", "Start")
    assert state() == "work; clean"
    for key in ("core.fsmonitor", "filter.a.B.clean", "filter.c.process"):
        git(shop, "config", key, f"touch {tmp_path}/ran; cat")
    git(shop, "config", "filter.c.required", "true")
    for name in ("shop/cart.py", "shop/mail.py", "README.md"):
        (shop / name).write_text((shop / name).read_text().upper())
    assert state() == "work; uncommitted: README.md, shop/cart.py"
    assert not (tmp_path / "ran").exists()
