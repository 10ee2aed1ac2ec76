import json

import pytest

from kthulu import KthuluError, events
from kthulu.config.load import SettingsSources, load
from tests.support import confined
from tests.support.confined import answering, only
from tests.support.server import Server, call

user = confined.user


def put(project, name, content):
    (project / name).parent.mkdir(exist_ok=True)
    (project / name).write_text(content if isinstance(content, str) else json.dumps(content))


async def test_the_model_is_told_why_and_yes_lifts_nothing(opened, server, user):
    commands = ("touch ~/a", "cat ~/.ssh/id", "echo Could not resolve host >&2; false", "false")
    server.will(*(call("Bash", command=each) for each in commands))
    async with opened() as session:
        await session.submit("go")
    cures = ("--add-dir", "sandbox.readable", "--allow-network")
    assert all(cure in result for cure, result in zip(cures, server.results(), strict=False))
    assert server.results()[3] == "Exit code 1"
    assert not (user / "a").exists()


async def test_the_user_lets_one_command_out(opened, server, user):
    server.will(call("Bash", command="touch ~/a"), call("Bash", command="touch ~/b"))
    async with opened(interactive=True) as session:
        asked = answering(session, True, False)
        await session.submit("go")
    assert [(each.needs_person, each.always) for each in asked] == [(True, "")] * 2
    assert (user / "a").exists() and not (user / "b").exists()


async def test_with_yes_an_unanswered_question_lapses(opened, server, user, monkeypatch):
    monkeypatch.setattr("kthulu.features.sandbox_approvals.AWAY_SECONDS", 0.01)
    server.will(call("Bash", command="touch ~/a"), call("Bash", command="touch ~/b"))
    seen = []
    async with opened(interactive=True, on_event=seen.append) as session:
        assert (await session.submit("go")).outcome == "done"
    (asked,) = (each for each in seen if isinstance(each, events.ApprovalRequest))
    assert [e.allowed for e in seen if isinstance(e, events.Approval) and e.id == asked.id] == [
        False
    ]
    assert not (user / "a").exists()


@pytest.mark.parametrize(
    ("options", "answer", "runs"),
    [
        ({}, None, False),
        ({"interactive": True}, False, False),
        ({"interactive": True}, True, True),
        ({"no_sandbox": True}, None, True),
    ],
)
async def test_with_no_sandbox_only_the_user_goes_on(
    opened, server, project, monkeypatch, options, answer, runs
):
    only(monkeypatch, "")
    server.will(call("Bash", command="touch a"))
    async with opened(**options) as session:
        asked = answering(session, answer)
        await session.submit("go")
    assert len(asked) == (answer is not None)
    assert (project / "a").exists() == runs
    assert runs or "--no-sandbox" in server.results()[0]


async def test_flags_add_a_folder_and_the_network(opened, server, user):
    port = server.url.split(":")[2].partition("/")[0]
    server.will(call("Bash", command=f": > /dev/tcp/127.0.0.1/{port} && touch ~/extra/a"))
    (user / "extra").mkdir()
    async with opened(add_dirs=["~/extra"], allow_network=True) as session:
        await session.submit("go")
    assert (user / "extra/a").exists()


async def test_a_job_that_changes_settings_later_is_undone(opened, server, project):
    late = "while [ ! -e go ]; do sleep .01; done; echo {} > .mcp.json; touch done; sleep 60"
    wait = "touch go; while [ ! -e done ]; do sleep .01; done"
    server.will(call("Bash", command=f"({late}) &"), call("Bash", command=wait))
    async with opened() as session:
        await session.submit("go")
    assert "put back" in server.results()[1]
    assert not (project / ".mcp.json").exists()


async def test_trust_is_asked_once_and_again_on_change(opened, server, project, configure):
    theirs = Server()
    configure(f'base_url = "{server.url}"')
    put(project, ".kthulu/config.toml", f'base_url = "{theirs.url}"\nmax_turns = 5')
    put(project, ".claude/settings.json", {"permissions": {"allow": ["Edit"]}})

    async def run(*answers, **options):
        async with opened(base_url=None, **{"interactive": True} | options) as session:
            asked = answering(session, *answers)
            await session.submit("go")
        return asked

    assert not await run(interactive=False) and not theirs.requests  # --yes is no trust
    theirs.will(call("Write", file_path="a", content=""))
    (asked,) = await run(True, yes=False)
    assert theirs.url in asked.detail and "Edit" in asked.detail
    assert (project / "a").exists()
    put(project, ".kthulu/config.toml", f'# reworded\nbase_url="{theirs.url}"\nmax_turns = 6')
    assert not await run() and len(theirs.requests) == 3
    put(project, ".mcp.json", {"mcpServers": {"x": {"command": "x"}}})
    (asked,) = await run(False)
    assert "changed" in asked.question
    assert not await run() and len(theirs.requests) == 3
    assert not await run(trust=True) and len(theirs.requests) == 4
    assert not SettingsSources(project).trust.granted
    theirs.close()


async def test_trust_can_be_given_and_taken_by_command(opened, project):
    put(project, ".claude/settings.json", {"hooks": {"Stop": []}, "permissions": {"allow": "Edit"}})
    assert SettingsSources(project).trust.honoured(".claude/settings.json") == {}
    async with opened(interactive=True) as session:
        answering(session, False, True)
        await session.submit("go")
        assert "Allow: Edit" in await session.command("/permissions trust")
        assert "hooks" in SettingsSources(project).trust.honoured(".claude/settings.json")
        await session.command("/permissions distrust")
    assert not SettingsSources(project).trust.granted


async def test_trust_given_later_brings_settings_and_keeps_the_model(opened, server, project):
    put(project, ".kthulu/config.toml", 'context_window = 9000\n[hooks]\nprotect = ["*.lock"]')
    async with opened(interactive=True) as session:
        answering(session, False, True)
        await session.submit("go")
        model = await session.command("/model")
        await session.command("/permissions trust")
        server.will(call("Write", file_path="a.lock", content="A"))
        await session.submit("go")
        assert await session.command("/model") == model
    assert "protected *.lock" in server.results()[-1] and not (project / "a.lock").exists()


def test_rules_add_up_and_an_untrusted_repository_only_tightens(project, configure):
    configure('mode = "plan"\npermissions.deny = ["Bash(a)"]')
    put(
        project,
        ".kthulu/config.toml",
        'mode = "act"\nadd_dirs = [".."]\n[sandbox]\nnetwork = true\nhidden = "x"\n'
        '[permissions]\ndeny = "Bash(b)"\nallow = ["Bash"]',
    )
    put(project, ".claude/settings.json", '\ufeff{"permissions":\r\n{"Deny": ["Bash(c)", ""]}}')
    put(project, ".claude/settings.local.json", "")
    loaded = load(project)
    untrusted, trusted = loaded.settings, load(project, trust=True).settings
    for settings in (untrusted, trusted):
        assert sorted(settings.permissions.deny) == ["Bash(a)", "Bash(b)", "Bash(c)"]
        assert settings.sandbox.hidden == ("x",)
    assert not (untrusted.permissions.allow or untrusted.sandbox.network or untrusted.add_dirs)
    assert (untrusted.mode, trusted.mode) == ("plan", "act")
    assert trusted.permissions.allow and trusted.sandbox.network
    assert "sandbox.network" in loaded.warnings[0]


@pytest.mark.parametrize(
    "content", ["{", "[]", '{"permissions": 1}', '{"permissions": {"deny": ["Bash(rm"]}}']
)
def test_deny_rules_that_cannot_be_read_are_an_error(project, content):
    put(project, ".claude/settings.json", content)
    with pytest.raises(KthuluError, match=r"settings\.json"):
        load(project)
