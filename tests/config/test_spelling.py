import json

import pytest

from kthulu import KthuluError
from kthulu.config.load import SettingsSources, load
from kthulu.config.rules import PathRules
from tests.support.doctor import services_in


def warnings(project):
    sources = SettingsSources(project, trust=True)
    return [*sources.warnings, *sources.misspelled_tools(services_in(project).tool_names())]


def warnings_for(project, content):
    (project / ".claude").mkdir(exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content)
    (project / ".claude/settings.json").write_text(text)
    return warnings(project)


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        ({"permissions": {"deny": ["Bsh(touch *)"]}}, "Bash(touch *)?"),
        ({"permissions": {"ask": ["Raed(.env)"]}}, "Read(.env)?"),
        ({"permissions": {"deny": ["touch"]}}, "They are Read"),
        ({"permissions": {"denny": ["Bash"]}}, '"deny"?'),
        ({"permissions": {"block": ["Bash"]}}, "deny, ask or allow"),
        ({"permission": {"deny": ["Bash"]}}, '"permissions"?'),
        ({"deny": ["Bash"]}, '{"permissions": {"deny"'),
    ],
)
def test_a_mistake_is_named_with_its_cure(project, content, hint):
    (warning,) = warnings_for(project, content)
    assert hint in warning and "settings.json" in warning


async def test_a_session_and_kthulu_config_check_our_own_settings(opened, kthulu, configure):
    configure('permissions.deny = ["Edti(a)", "Lsp"]\nlsp.enabled = false')
    async with opened() as session:
        (notice,) = (event.text for event in session.state.events if event.type == "notice")
    assert "Edit(a)?" in notice and "Edit(a)?" in kthulu("config").stderr


def test_other_agents_words_are_no_mistake(project):
    deny = ["WebSearch", "TodoWrite", "NotebookEdit(a)", "Task(x)", "mcp__db__drop", "bash", "*"]
    permissions = {"deny": deny, "defaultMode": "plan", "additionalDirectories": []}
    content = {"$schema": "x", "model": "y", "env": {}, "permissions": permissions}
    assert not warnings_for(project, content)


@pytest.mark.parametrize(
    ("written", "path"),
    [
        (r"src\\gen\\**", "src/gen/a/b"),
        (r".\\src\\*.py", "src/a.py"),
        (r"src\tests\run.py", "src/tests/run.py"),
        (r"app/\\[id\\].ts", "app/[id].ts"),
    ],
)
def test_backslashes_part_folders(project, written, path):
    content = f'{{"permissions": {{"deny": ["Edit({written})"]}}}}'
    assert not warnings_for(project, content)
    rules = PathRules(load(project).settings.permissions.deny, "edit", [project])
    assert rules.covering(project / path) and not rules.covering(project / "src/other")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('\n{"é": 1,\r\n"a" 2}', "line 3"),
        ('{\n"a": [', "line 2"),
        ('{\n"a": "src\\gen"}', "line 2. Write each backslash twice"),
    ],
)
def test_bad_json_is_located_by_line(project, text, said):
    with pytest.raises(KthuluError, match=said):
        warnings_for(project, text)
