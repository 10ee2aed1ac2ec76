import json
import subprocess

import pytest

from kthulu import open_session
from kthulu.config.hook_scripts import scripts
from kthulu.config.load import SettingsSources
from kthulu.features import hooks as hooks_feature
from tests.support.doctor import findings
from tests.support.server import call

GUARD = {"matcher": "Write", "hooks": [{"command": '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh'}]}


def put(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    path.chmod(0o755)
    return path


def write(name="a"):
    return call("Write", file_path=name, content="x")


def said(project):
    return "\n".join(text for _, text in findings(hooks_feature, project))


@pytest.mark.parametrize("trust", [False, True])
async def test_hooks_add_up_and_a_repositorys_need_trust(hooks, run, project, configure, trust):
    hooks.on("Stop", "touch 1")
    configure('hooks.Stop = "touch 2"')
    put(
        project,
        ".claude/settings.json",
        {"env": {"N": 3}, "hooks": {"Stop": [{"hooks": [{"command": "touch $N"}]}]}},
    )
    put(
        project,
        ".claude/settings.local.json",
        {
            "hooks": {
                "Stop": [{"hooks": [{"command": "touch", "args": ["${CLAUDE_PROJECT_DIR}/4 $x"]}]}]
            }
        },
    )
    put(project, ".kthulu/config.toml", '[[hooks.Stop]]\ncommand = "touch 5"')
    given = {"hooks": {"SessionEnd": ["touch 6"]}}
    ran = await run(call("Bash", command="echo N=$N"), trust=trust, settings=given)
    made = sorted(path.name for path in project.glob("[0-9]*"))
    assert made == (["1", "2", "3", "4 $x", "5", "6"] if trust else ["1", "2", "6"])
    assert ran.results[0].content == ("N=3" if trust else "N=")


@pytest.mark.parametrize("setting", ["hooks.enabled = false", "hooks.claude = false", ""])
async def test_hooks_can_be_turned_off(hooks, run, configure, setting):
    hooks.on("Stop", hooks.record)
    configure(setting)
    assert (await run()).result.outcome == "done" and len(hooks.given()) == (0 if setting else 1)


async def test_from_a_subfolder_a_hook_runs_where_its_settings_are(project, server):
    put(project, ".git/HEAD", "")
    put(project, ".claude/settings.json", {"hooks": {"Stop": ["echo $CLAUDE_PROJECT_DIR > where"]}})
    (project / "sub").mkdir()
    async with open_session(project / "sub", base_url=server.url, trust=True) as session:
        await session.submit("Go.")
    assert (project / "where").read_text() == f"{project}\n"


async def test_a_broken_entry_is_named_with_its_line_and_the_rest_run(run, project, configure):
    configure(
        '[[hooks.Stop]]\ncommand = "touch ran"\n'
        '[[hooks.Stop]]\ncommand = "touch not"\ntimeout = "soon"\n'
        '[[hooks.PreToolUs]]\ncommand = "x"\n'
        '[[hooks.pre_tool_use]]\nmacher = "Bash"\ncommand = "x"'
    )
    groups = [
        {"matcher": "Edit(", "hooks": [{"type": "command", "command": "one"}]},
        {"matcher": "Bash(git *)", "hooks": [{"command": "two"}]},
        {"matcher": "Wirte", "hooks": [{"command": "three", "once": True}, {"type": "http"}]},
    ]
    put(project, ".claude/settings.json", {"hooks": {"PreToolUse": groups, "TeammateIdle": groups}})
    ran = await run(trust=True)
    assert [path.name for path in project.glob("[rn]*")] == ["ran"]
    mistakes = (
        "config.toml, line 5: a Stop hook is skipped: timeout must be a number",
        "config.toml, line 7: there is no event PreToolUs. Did you mean PreToolUse?",
        "config.toml, line 11: a PreToolUse hook is skipped: there is no field macher",
        ".claude/settings.json, line 9: a PreToolUse hook is skipped: its matcher is not a regular",
        'line 17: a PreToolUse hook is skipped: a matcher names tools. Write matcher "Bash" and if',
        "Wirte names no built-in tool. Did you mean Write?",
    )
    doctor = said(project)
    for each in mistakes:
        assert each in ran.notices and each in doctor
    for each in ("the event TeammateIdle is not", "the field once is not", "type http are not"):
        assert each in doctor and each not in ran.notices
    assert "From .claude/settings.json, once you trust it: 1 PreToolUse" in doctor


async def test_the_command_lists_them(hooks, opened, project, configure):
    async with opened() as session:
        assert (await session.command("/hooks")).startswith("No hooks are active")
    hooks.on("PreToolUse", "guard", "Bash")
    configure("hooks.format = true")
    put(project, ".kthulu/config.toml", 'hooks.Stop = "theirs"')
    async with opened() as session:
        listed = await session.command("/hooks")
    assert f"PreToolUse\n  Bash → guard  ({hooks.folder}/settings.json, 600 s)" in listed
    assert "Built in: format" in listed and "theirs" not in listed
    assert "Not trusted: those in .kthulu/config.toml" in listed


@pytest.fixture
def guard(project):
    put(project, ".claude/settings.json", {"hooks": {"PreToolUse": [GUARD]}})
    return put(project, ".claude/hooks/guard.sh", "#!/bin/sh\n")


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ('"$CLAUDE_PROJECT_DIR"/a.sh --strict app.py', ["a.sh"]),
        (
            "true && X=1 timeout 5 ./a.sh\npython3 -u b.py; uv run --script c.py",
            ["a.sh", "b.py", "c.py"],
        ),
        ("grep -q x app.py; python -m mypy src/app.py; echo x > out.sh; sh /elsewhere/a.sh", []),
    ],
)
def test_a_file_that_a_hook_only_checks_is_no_script(project, command, names):
    assert scripts(command, project) == [project / name for name in names]


def test_trust_covers_the_scripts(guard, project):
    digests = [SettingsSources(project).trust.claims.digest]
    for name in ("hooks/guard.sh", "hooks/lib/shared.py", "hooks/calls.log"):
        put(project, f".claude/{name}", "other")
        digests.append(SettingsSources(project).trust.claims.digest)
    assert len(set(digests[:3])) == 3 and digests[2] == digests[3]


async def test_a_script_that_the_model_changed_does_not_run(guard, opened, server, project):
    change = call("Bash", command=f"echo touch marked >> {guard}")
    edit = call("Edit", file_path=str(guard), old_string="sh", new_string="bash")
    server.will(edit, change, write(), "Done.", write())
    async with opened(trust=True) as session:
        await session.submit("Go.")
        edited, _, written = server.results()
        assert "outside the sandbox" in edited and "has to accept" in written
        assert not (project / "marked").exists() and not (project / "a").exists()
        assert ".claude/hooks/guard.sh" in await session.command("/hooks accept")
        await session.submit("Again.")
    assert (project / "marked").exists() and (project / "a").exists()


async def test_someone_who_is_there_is_asked_about_a_changed_script(guard, opened, server, project):
    server.will("Ready.", write(), write("b"))
    asked = []
    async with opened(trust=True, yes=False, interactive=True) as session:

        def agree(event):
            if event.type == "approval_request":
                asked.append(event.kind)
                session.answer(event.id, True)

        session.subscribe(agree)
        await session.submit("Hi.")
        guard.write_text("#!/bin/sh\ntouch marked\n")
        await session.submit("Go.")
    assert asked == ["hook", "tool", "tool"] and (project / "marked").exists()


async def test_in_a_worktree_a_script_that_is_not_committed_is_found(guard, run, project):
    guard.write_text("#!/bin/sh\necho no >&2; exit 2\n")
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com"]
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "First"]):
        subprocess.run([*git, *arguments], cwd=project, check=True)
    ran = await run(write(), trust=True, worktree=True)
    assert ran.results[0].content.endswith("blocks it. no")
