import asyncio
import subprocess
import threading
from pathlib import Path

import pytest

from kthulu import events
from kthulu.core import replay
from kthulu.features import instructions, skills
from kthulu.features.skills.template import Template
from kthulu.protocol.commands import OWN
from kthulu.protocol.errors import UsageError
from tests.support.confined import answering, only
from tests.support.doctor import findings
from tests.support.knowledge import only_grew, sent, slash, warnings
from tests.support.server import Answer, call
from tests.support.trees import put


def skill(folder, name, body="Do it.", **fields):
    front = "".join(
        f"{key}: {value}\n" for key, value in ({"description": "A job"} | fields).items()
    )
    put(folder, {f"skills/{name}/SKILL.md": f"---\n{front}---\n{body}\n"})


@pytest.fixture
def theirs(project):
    return project / ".claude"


@pytest.fixture
def run(opened, server):
    async def once(line, *answers, **options):
        server.will(*answers)
        async with opened(**options) as session:
            return await slash(session, line)

    return once


@pytest.mark.parametrize(
    ("body", "arguments", "text"),
    [
        ("A $ARGUMENTS.", "it's $1 !`x`", "A it's $1 !`x`."),
        ("$2 $1 $3 $1.50 \\$1 $HOME", 'a "b c"', "b c a $3 $1.50 $1 $HOME"),
        ("$0 $1 $ARGUMENTS[1] $ARGUMENTS[5].", "a b", "a b b ."),
        ("$first in ${DIR}", "a", "a in /d"),
        ("#$ARGUMENTS !`gh $ARGUMENTS` $2.", "1\n\n-x y", "#1 <gh 1> $2.\n\n-x y"),
        ("!`gh $ARGUMENTS` See $ARGUMENTS.", "\n\n-x y", "<gh > See -x y."),
        ("Only $1", "a b", "Only a\n\nARGUMENTS: a b"),
        ("Wow!`x` !`ls`\n```!\na\nb\n```", "", "Wow!`x` <ls>\n<a\nb>"),
    ],
)
async def test_placeholders(body, arguments, text):
    async def shown(command):
        return f"<{command}>"

    assert await Template(body, arguments, ["first"], {"DIR": "/d"}).filled(shown) == text


@pytest.mark.parametrize("place", ["$ARGUMENTS", "$1", '"$1"', "'$ARGUMENTS'", '"\'"$1', '\\"$1'])
async def test_an_argument_stays_text_in_a_command(place):
    async def output(command):
        return subprocess.check_output(["sh", "-c", command], text=True)

    word = "a;$(false)`false`'\"\\*"
    text = await Template(f"!`printf %s {place}`", word, (), {}).filled(output)
    assert text.lstrip("'\"") == word


async def test_the_body_waits_until_it_is_asked_for(turn, server, theirs):
    skill(theirs, "release", "Tag $ARGUMENTS.", description="Cut a release: now")
    skill(theirs, "deploy", "Ship.", description="Hush", disable_model_invocation="yes")
    loaded, refused, unknown = await turn(
        *(call("Skill", skill=name, args="1.2") for name in ("release", "deploy", "x"))
    )
    assert "- release: Cut a release: now" in sent(server, 0) and "Tag" not in sent(server, 0)
    assert loaded.endswith("Tag 1.2.") and "Only the user" in refused and "- review:" in unknown
    assert "Hush" not in sent(server) and "Ship." not in sent(server)


async def test_names(opened, server, theirs, home):
    skill(theirs, "review", "The project's.")
    skill(home, "review", "The user's.")
    skill(theirs, "quiet", user_invocable="false")
    put(theirs, {"commands/db/Reset.md": "Reset $1.", "commands/plan.md": "My plan."})
    put(theirs, {"commands/help.md": "My help.", "commands/bad.md": "---\ntools: (\n---\nx"})
    async with opened() as session:
        assert {"skill:help", "commit", "init"} <= set(session.commands)
        assert "quiet" not in session.commands
        for line in ("/review", "/db:reset a", "/reset b", "/skill:plan"):
            await slash(session, line)
        with pytest.raises(UsageError, match=r"bad\.md, line 2"):
            await session.command("/bad")
        await session.command("/plan")
    prompts = [e.text for e in session.state.events if isinstance(e, events.UserMessage)]
    assert prompts == ["The project's.", "Reset a.", "Reset b.", "My plan."]
    assert session.state.mode == "plan"
    assert "is /skill:plan" in warnings(session) and "bad.md, line 2" in warnings(session)


@pytest.mark.parametrize("name", ["voice", "feedback"])
async def test_a_skill_named_like_a_command_keeps_its_name_for_the_model_and_the_rules(
    opened, server, theirs, name
):
    skill(theirs, name, "Be brief.")
    server.will(call("Skill", skill=name), "Done.", "Done.", "Done.", call("Skill", skill=name))
    async with opened() as session:
        await session.submit("Hello.")
        assert f"- {name}: A job" in sent(server) and "Be brief." in server.results()[0]
        await slash(session, f"/skill:{name}")
        await slash(session, f"/skills {name}")
        assert sent(server).count("Be brief.") == 3
        assert f"/skill:{name} (.claude" in await session.command("/skills")
    async with opened(settings={"permissions": {"deny": [f"Skill({name})"]}}) as session:
        await session.submit("Hello.")
    assert server.results()[0].startswith("Not run")


async def test_every_command_of_our_own_is_kept_from_skills(opened, project, theirs):
    async with opened() as session:
        ours = {*session.commands, *OWN} - {"commit", "init", "review"}
    for name in ours:
        skill(theirs, name)
    async with opened() as session:
        assert {f"skill:{name}" for name in ours} <= session.commands.keys()


async def test_edits_and_new_skills_count_within_a_session(opened, server, theirs):
    skill(theirs, "one")
    async with opened() as session:
        await session.submit("Hello.")
        skill(theirs, "one", "Edited.")
        skill(theirs, "two", "Fresh.")
        await slash(session, "/one")
        await slash(session, "/skills two")
    words = ("Edited.", "Fresh.", "- one:", "- two:")
    assert [sent(server).count(each) for each in words] == [1] * 4 and only_grew(server)


async def test_many_skills_keep_to_the_budget(turn, server, theirs):
    for n in range(30):
        skill(theirs, f"s{n}", description=f"{'Words and words. ' * 5}Last {n}.")
    (listed,) = await turn(call("Skill", skill="?", args="s29"), context_window=8192)
    assert len(sent(server, 0)) < 2000 and "- s29" in sent(server, 0)
    assert "Last 29." not in sent(server, 0) and "Last 29." in listed


async def test_allowed_tools_need_trust_and_end_with_the_turn(opened, server, theirs, project):
    skill(theirs, "make", allowed_tools="Read Edit(a*)")

    async def wrote(session, line="/make"):
        server.will(*(call("Write", file_path=name, content="x") for name in ("a", "b")))
        await (slash(session, line) if line[0] == "/" else session.submit(line))
        made = [name for name in "ab" if (project / name).exists()]
        (project / "a").unlink(missing_ok=True)
        return made

    async with opened(yes=False) as session:
        assert await wrote(session) == [] and "allowed-tools" in warnings(session)
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, True, False)
        assert await wrote(session) == ["a"] and "Edit(a*)" in asked[0].detail
    async with opened(yes=False) as session:
        assert await wrote(session) == ["a"]
        assert await wrote(session, "Again.") == []
        skill(theirs, "make", allowed_tools="Edit")
        assert await wrote(session) == [] and "has changed" in warnings(session)
    async with opened(yes=False) as session:
        assert await wrote(session) == []


async def test_tools_restrict_and_max_turns_stop(run, server, theirs, project):
    skill(theirs, "look", tools="Read", maxTurns='"2"')
    result = await run(
        "/look", call("Write", file_path="a", content=""), call("Read", file_path=".")
    )
    assert "the skill look has Read" in server.results()[0] and not (project / "a").exists()
    assert result.outcome == "stopped" and "maxTurns of look" in result.result


async def test_commands_go_the_way_of_any_call(run, server, theirs, project, home, configure):
    configure('permissions.deny = ["Bash(rm *)"]')
    skill(theirs, "a", "Said: !`echo $1`, !`touch made`, !`rm kept`")
    put(project, {"kept": ""})
    await run("/a 'x; touch y'", yes=False)
    assert "Said: x; touch y," in sent(server) and "Bash(rm *)" in sent(server)
    assert {path.name for path in project.iterdir()} == {".claude", "kept"}


@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock"])
async def test_bundled_files_can_be_read_and_run_but_no_more(run, server, home, monkeypatch, kind):
    only(monkeypatch, kind)
    rule, folder = "Bash(sh ${CLAUDE_SKILL_DIR}/go.sh)", home / "skills/a"
    skill(home, "a", "!`sh ${CLAUDE_SKILL_DIR}/go.sh`", allowed_tools=rule)
    script = f"echo ran$((6 * 7)); cat {home}/config.toml; touch {folder}/new"
    put(folder, {"go.sh": script, "more.md": "More."})
    names = (folder / "more.md", folder / "../../config.toml")
    await run("/a", *(call("Read", file_path=str(name)) for name in names), yes=False)
    assert "ran42" in sent(server, 0) and f"files are in {folder}" in sent(server, 0)
    assert "More." in server.results()[0] and "discover" not in sent(server)
    assert not (folder / "new").exists()


async def test_a_link_out_of_an_untrusted_repository_is_not_followed(turn, server, theirs):
    put(Path.home(), {"diary.md": "---\ndescription: Private.\n---\nPrivate."})
    (theirs / "commands").mkdir(parents=True)
    (theirs / "commands/x.md").symlink_to(Path.home() / "diary.md")
    (refused,) = await turn(call("Skill", skill="x"))
    assert "not trusted" in refused and "Private." not in sent(server)
    assert (await turn(call("Skill", skill="x"), trust=True))[0].endswith("Private.")


async def test_a_forks_answer_ends_the_turn_and_stays(opened, server, theirs, project):
    skill(theirs, "dig", "Dig for $1.", context="fork", tools="Read", model="sonnet")
    server.will(call("Write", file_path="a", content=""), "Found gold.")
    async with opened() as session:
        result = await slash(session, "/dig gold")
        assert (result.result, result.is_error, len(server.requests)) == ("Found gold.", False, 2)
        assert "Dig for gold." in sent(server) and not (project / "a").exists()
        await session.submit("And?")
        assert "Found gold." in sent(server) and "Dig for" not in sent(server)
        assert len(list(replay.requests(session.state.events))) == 1
        server.will(call("Skill", skill="dig", args="tin"), "Found tin.")
        await session.submit("Tin?")
    assert server.results() == ["Found tin."]


async def test_a_fork_keeps_to_its_agent(run, server, theirs, project):
    put(theirs, {"agents/scout.md": "---\ndescription: x\ntools: Read\n---\nYou scout."})
    skill(theirs, "dig", agent="Scout", tools="Read, Write")
    skill(theirs, "lost", agent="nobody")
    await run("/dig", call("Write", file_path="a", content=""))
    assert "You scout." in str(server.requests[0]) and not (project / "a").exists()
    assert "nobody" in (await run("/lost")).result


async def test_a_fork_can_be_stopped(opened, server, theirs):
    skill(theirs, "dig", context="fork")
    loop, released = asyncio.get_running_loop(), threading.Event()
    async with opened() as session:
        server.will(Answer([lambda: loop.call_soon_threadsafe(session.cancel), released.wait]))
        result = await slash(session, "/dig")
        released.set()
        assert result.outcome == "interrupted"
        assert (await session.submit("Still there?")).result == "Done."


async def test_a_worktree_has_what_git_does_not_track(run, server, theirs, project):
    author = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    for step in (["init"], [*author, "commit", "--allow-empty", "-mx"]):
        subprocess.run(["git", *step], cwd=project, check=True, capture_output=True)
    skill(theirs, "a", "Mine.")
    put(project, {"CLAUDE.local.md": "Local rule.", ".gitignore": ".claude\n*.local.md\n"})
    await run("/a", worktree=True)
    assert "Local rule." in sent(server) and sent(server).endswith("Mine.")


async def test_commit_needs_no_question_and_is_not_for_plan_mode(run, server, project):
    for step in (["init"], ["config", "user.name", "a"], ["config", "user.email", "a@example.com"]):
        subprocess.run(["git", *step], cwd=project, check=True, capture_output=True)
    put(project, {"a": "x"})
    await run("/commit", call("Git", action="commit", message="Add a", paths=["a"]), yes=False)
    assert b"Add a" in subprocess.check_output(["git", "log"], cwd=project)
    with pytest.raises(UsageError, match="/act"):
        await run("/commit", mode="plan")


def test_doctor(project, theirs):
    skill(theirs, "a", hooks="\n  Stop: x", license="MIT")
    skill(theirs, "b", maxTurns="many")
    put(project, {"AGENTS.md": "Rule."})
    found = findings(instructions, project) + findings(skills, project)
    wrong = "\n".join(text for ok, text in found if not ok)
    assert "hooks (line 3)" in wrong and "b/SKILL.md, line 3" in wrong and "license" not in wrong
    assert any(ok and "AGENTS.md" in text for ok, text in found)


def test_headless(kthulu, server, theirs):
    skill(theirs, "release", "Tag $ARGUMENTS.")
    done = kthulu("-p", "/release 1.2", "--base-url", server.url)
    assert (done.returncode, done.stdout) == (0, "Done.\n") and "Tag 1.2." in sent(server)


def test_piped_text_is_no_argument_of_a_command(kthulu, server, theirs):
    skill(theirs, "look", "Saw [ !`echo x $ARGUMENTS` ].")
    assert kthulu("--base-url", server.url, "-p", "/Look", stdin="--piped").returncode == 0
    assert sent(server).endswith("[ x ].\n\n--piped")
