"""A value that was replaced in one file, and still stands in another."""

import difflib

import pytest

from tests.support.server import call
from tests.support.small_model import action
from tests.support.solving import edit

FILES = {
    "pyproject.toml": '[project]\nversion = "1.4.2"\n',
    "pkg/__init__.py": '"""A package."""\n__version__ = "1.4.2"\n',
}
BUMP = edit("1.4.2", "1.5.0", "pyproject.toml")


async def test_the_model_hears_of_the_other_place(solve, project):
    other = edit("1.4.2", "1.5.0", "pkg/__init__.py")
    ran = await solve("Bump the version to 1.5.0.", BUMP, "Done.", other, "Both.", files=FILES)
    (note,) = ran.notes("leftovers")
    assert 'pkg/__init__.py:2: __version__ = "1.4.2"' in note
    assert ran.result.result == "Both." and "1.5.0" in (project / "pkg/__init__.py").read_text()


async def test_it_may_leave_the_place_and_is_not_asked_again(solve, project):
    ran = await solve("Set pyproject's version to 1.5.0", BUMP, "Done.", "It stays.", files=FILES)
    assert (ran.result.outcome, ran.result.result, ran.warnings) == ("done", "It stays.", "")
    assert "1.4.2" in (project / "pkg/__init__.py").read_text()


@pytest.mark.parametrize(
    ("prompt", "other"),
    [
        ("Bump the version", {"about.py": 'VERSION = "1.4.2"\n'}),
        ("Release 1.5.0", {"CHANGELOG.md": "## Version 1.4.2\n"}),
        ("Release 1.5.0", {"requirements.txt": "left-pad==1.4.2\n"}),
        ("Release 1.5.0", {"about.py": 'VERSION = "11.4.2"\nOLD_VERSION = "1.4.2.1"\n'}),
    ],
)
async def test_another_use_of_the_value_costs_no_request(solve, server, prompt, other):
    await solve(prompt, BUMP, "Done.", files={"pyproject.toml": FILES["pyproject.toml"]} | other)
    assert len(server.requests) == 2


async def test_the_user_of_a_guided_model_is_warned(solve, server, configure):
    configure('[models."*"]\ndriver = "guided"')
    server.action = action("edit", "pyproject.toml")
    ran = await solve("Set the version in pyproject.toml to 1.5.0", ' "1.5.0"', files=FILES)
    assert "pkg/__init__.py:2" in ran.warnings and ran.result.outcome == "done"


async def test_a_change_to_many_lines_takes_a_bounded_number_of_comparisons(solve, monkeypatch):
    compared, closest = [], difflib.get_close_matches

    def counting(line, others, *options):
        compared.extend(other for other in others if "version" in other)
        return closest(line, others, *options)

    monkeypatch.setattr(difflib, "get_close_matches", counting)
    rows = "".join(f'version_{n} = "1.4.2"\n' for n in range(300))
    values = {"old_string": "1.4.2", "new_string": "1.5.0", "replace_all": True}
    bump = call("Edit", file_path="rows.py", **values)
    await solve("Release 1.5.0", bump, "Done.", files={"rows.py": rows})
    assert 0 < len(compared) <= 50 * 50
