import pytest

from kthulu.tools.shell import _seconds
from tests.support.server import call, calls


async def test_a_command_runs_in_its_folder_or_not_at_all(turn, project):
    (project / "my web").mkdir()
    await turn(
        call("Bash", command="touch a; touch b & wait", workdir="my web", description="Touch"),
        call("Bash", command=["touch", "c d"], cwd=str(project / "my web")),
        call("Bash", command=["bash", "-lc", "touch e"], workdir=str(project)),
        call("Bash", command="touch f || true; touch g", workdir="missing"),
    )
    made = sorted(str(each.relative_to(project)) for each in project.rglob("*"))
    assert made == ["e", "my web", "my web/a", "my web/b", "my web/c d"]


async def test_rules_see_the_folder(turn, project):
    (project / "keep").mkdir()
    (project / "keep/a").touch()
    settings = {"permissions": {"deny": ["Edit(keep/**)"]}}
    [said] = await turn(call("Bash", command="rm a", workdir="keep"), settings=settings)
    assert "denies" in said and (project / "keep/a").exists()


@pytest.mark.parametrize(("given", "seconds"), [(1800, 1800), (3600, 3600), (120_000, 120)])
def test_only_a_timeout_over_an_hour_is_milliseconds(given, seconds):
    assert _seconds(given) == seconds


async def test_a_timeout_named_as_milliseconds_is(turn):
    assert "after 0.2 s" in (await turn(call("Bash", command="sleep 9", timeout_ms=200)))[0]


async def test_file_arguments_are_honoured(turn, project):
    pieces = [{"oldText": "a", "newText": "x"}, {"old_string": "b", "new_string": "y"}]
    *_, part, span = await turn(
        call("Write", path="f", content="a\n", mode="append"),
        call("Write", file_path="f", content="b\n", append="true"),
        call("Write", file_path="f", content="c\nc\n", mode="a"),
        call("Edit", file_path="f", edits=pieces),
        call("Edit", file_path="f", old="c", new="z", expected_replacements=2),
        call("Read", file_path="f", start_line=2, end_line=2),
        call("Read", file_path="f", view_range=[3, -1]),
    )
    assert (project / "f").read_text() == "x\ny\nz\nz\n"
    assert part.startswith("2\ty\n[") and span == "3\tz\n4\tz"


async def test_any_other_argument_is_refused_by_name(turn, project):
    (project / "f").write_text("a\n")
    edit = {"file_path": "f", "old_string": "a", "new_string": "b"}
    refused = {
        "has no dry_run": ("Edit", edit | {"dry_run": True}),
        "has no path": ("Edit", edit | {"path": "g"}),
        "has no env": ("Bash", {"command": "rm f", "env": {"A": "1"}}),
        "has no mode": ("Write", {"file_path": "f", "content": "", "mode": "prepend"}),
        "overwrite is false": ("Write", {"file_path": "f", "content": "", "overwrite": False}),
        "not 2": ("Edit", edit | {"expected_replacements": 2}),
        "not in the file": ("Edit", {"file_path": "f", "edits": [{"old": "a", "new": "b"}] * 2}),
    }
    _, *said = await turn(call("Read", file_path="f"), calls(*refused.values()))
    assert [words for words, text in zip(refused, said, strict=True) if words not in text] == []
    assert (project / "f").read_text() == "a\n"
