import pytest

from kthulu.features import agents
from kthulu.features.agents.definitions import Definitions
from tests.support.agents import define
from tests.support.doctor import findings


def test_every_field_is_read(project):
    fields = (
        "tools:\n  - Read\n  - Bash(git diff:*)\ndisallowedTools: Write, Edit\nmodel: sonnet\n"
        "maxTurns: 3\npermissionMode: dontAsk\nisolation: worktree\nbackground: true\ncolor: red"
    )
    path = define(project, "scout", fields, "You scout.")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    found = Definitions(project).found["scout"]
    role = found.role
    assert (role.tools, role.disallowed) == (("Read", "Bash(git diff:*)"), ("Write", "Edit"))
    assert (role.model, role.max_turns, role.prompt) == ("sonnet", 3, "You scout.")
    assert (role.asks, role.isolated, role.background, found.ignored) == (False, True, True, ())


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ("maxTurns: many", "line 4, maxTurns"),
        ("tools: Bash(git diff", "line 4, tools"),
        ("tool: Read", "line 4, tool: there is no such field. Did you mean tools?"),
        ("isolation: container", "line 4, isolation"),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_skipped(project, fields, problem):
    path = define(project, "broken", fields)
    define(project, "sound")
    definitions = Definitions(project)
    assert definitions.get("broken") is None and definitions.get("Sound")
    assert [each for each in definitions.problems if each.startswith(f"{path}, {problem}")]


def test_the_project_beats_the_user_who_beats_the_built_in(project, home):
    (home / "agents").mkdir()
    for name in ("explore", "review"):
        (home / f"agents/{name}.md").write_text("---\ndescription: Mine\n---\n")
    define(project, "review")
    said = [Definitions(project).require(name).description for name in ("explore", "review")]
    assert said == ["Mine", "The review"]


def test_doctor_names_what_has_no_effect(project):
    define(project, "scout", "memory: user\npermissionMode: acceptEdits\ntools: Raed")
    warnings = "\n".join(text for ok, text in findings(agents, project) if not ok)
    for wanted in ("memory (line 4)", "permissionMode: acceptEdits", "Did you mean Read?"):
        assert wanted in warnings


@pytest.mark.parametrize(
    ("written", "name"),
    [("UI/UX Designer", "ui-ux-designer"), ("c++-pro", "c++-pro"), ("QA & Test (2)", "qa-test-2")],
)
def test_names_and_tools_as_people_publish_them(project, written, name):
    path = define(project, "file", "tools: All tools")
    path.write_text(path.read_text().replace("name: file", f"name: {written}"))
    role = Definitions(project).require(written)
    assert (role.name, role.tools) == (name, None)
