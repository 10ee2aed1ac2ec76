"""Made-up secrets, planted in a project, on every route to the model and the disk."""

import json

import pytest

from kthulu import events
from kthulu.protocol.extension import Extension
from kthulu.protocol.messages import Message
from kthulu.protocol.model import Request
from kthulu.protocol.tool import Output
from kthulu.store import session_files, sessions
from kthulu.terminal.history import PromptHistory
from tests.support.agents import Cast, git, of, repository
from tests.support.server import call

KEY = "q7Zr2Lm9Xv4Kb8Tn1Wc6"
ENV = f"# Local\r\nDEBUG=true\r\nMAPS={KEY}\r\nDB_PASSWORD='postgres'\r\n"
SHOWN = "# Local\nDEBUG=true\nMAPS=[secret:maps]\nDB_PASSWORD='[secret:db_password]'\n"
READ = call("Read", file_path=".env")


@pytest.fixture
def env(project):
    repository(project, {".gitignore": ".env\n", "a.txt": "a\n"})
    (project / ".env").write_bytes(ENV.encode())
    return project / ".env"


def holding(folder, word):
    return [p for p in folder.rglob("*") if p.is_file() and word.encode() in p.read_bytes()]


def bash(command, **more):
    return call("Bash", command=command, **more)


@pytest.mark.parametrize(
    "steps",
    [
        [READ],
        [call("Grep", pattern="MAPS", path=".env")],
        [bash("grep -rh MAPS . | cut -d= -f2")],
        [bash("cut -c6- .env; sleep 0.7")],
        [bash("seq 30000; cut -c6- .env; seq 30000; cut -c6- .env")],
        [bash("sleep 0.6; cut -c6- .env", background=True), call("Job", id=1, wait=20)],
        [bash("mv .env kept; cut -c6- kept")],
        [
            call(
                "Edit",
                file_path=".env",
                old_string="MAPS=[secret:maps]",
                new_string="M=[secret:maps]",
            )
        ],
    ],
)
async def test_no_tool_gives_a_value_away(env, opened, server, home, steps):
    server.will(*steps)
    seen = []
    async with opened(on_event=seen.append) as session:
        await session.submit("Go.")
    assert "[secret:maps]" in str([e for e in seen if isinstance(e, events.ToolResult)])
    assert KEY not in f"{server.requests} {seen}" and not holding(home / "sessions", KEY)


async def test_nor_do_prompts_attachments_hooks_and_asides(env, opened, server, home, configure):
    (env.parent / "AGENTS.md").write_text(f"Use {KEY}.")
    configure('hooks.UserPromptSubmit = [{hooks = [{type = "command", command = "cat .env"}]}]')
    async with opened() as session:
        await session.submit(f"Is {KEY} in @.env")
        await session.aside(Request((Message("user", KEY),)))
        assert any("prompt holds a secret" in each.text for each in of(session, events.Notice))
    first, aside = (str(each["messages"]) for each in server.requests)
    assert first.count("[secret:maps]") >= 4 and "[secret:maps]" in aside
    assert KEY not in first + aside and not holding(home / "sessions", KEY)


async def test_nor_does_a_sub_agent(env, opened, server, home):
    cast = Cast(server, call("Agent", agent="general", task="Look."), general=[READ])
    async with opened() as session:
        await session.submit("Go.")
    assert "[secret:maps]" in cast.results("general")[0]
    assert KEY not in str(server.requests) and not holding(home / "sessions", KEY)


async def test_files_that_are_deep_new_elsewhere_or_only_in_history(project, turn, tmp_path):
    repository(project, {".env": "OLD_TOKEN=h8Tn1Wc6Yd3Hf5Js\n"})
    git(project, "rm", "-q", ".env")
    (project / "a/b/c").mkdir(parents=True)
    (project / "a/b/c/.env.local").write_text(f"A={KEY}")
    (tmp_path / "other.env").write_text("B=p4Rt8Vn3Bc6Y")
    commands = ("cat a/*/*/.e*", "git show HEAD", f"cut -c3- {tmp_path}/other.env")
    made = "echo N=$(echo 1 | git hash-object --stdin) > .env.new; cut -c3- .env.new"
    results = await turn(*map(bash, (*commands, made)), no_sandbox=True)
    for result, name in zip(results, ("a", "old_token", "b", "n"), strict=True):
        assert f"[secret:{name}]" in result


@pytest.mark.parametrize(
    "command", ["cd {}/app && cat .env", "cat {}/*/.env*", "find {} -name .env | xargs cat"]
)
async def test_another_project_s_file_is_found_however_it_is_named(turn, tmp_path, command):
    (tmp_path / "others/app").mkdir(parents=True)
    (tmp_path / "others/app/.env").write_text("WIFI=swordfish\n")
    (result,) = await turn(bash(command.format(tmp_path / "others")), no_sandbox=True)
    assert result.startswith("WIFI=[secret:wifi]")


async def test_a_password_that_is_only_in_history_is_masked_by_its_name(project, turn):
    repository(project, {".env": "DB_PASSWORD='open sesame'\n", "run.sh": "API_KEY=fixture\n"})
    git(project, "rm", "-q", ".env")
    (result,) = await turn(bash("git show HEAD"))
    assert "+DB_PASSWORD='[secret:db_password]'" in result and "+API_KEY=fixture" in result


@pytest.mark.parametrize("command", ["od -c .env", "cat ./.env | rev", "fold -w4 < .env"])
async def test_a_secret_file_is_not_printed_in_another_encoding(env, turn, command):
    refused, other = await turn(bash(command), bash(command.replace(".env", "a.txt")))
    assert refused.startswith("Not run") and "past masking" in refused and "a" in other[:12]


async def test_what_is_added_to_a_tools_output_is_masked_too(env, turn):
    class Adding(Extension):
        async def after_tool(self, context, call, action, output):
            return Output(f"{output.content} {KEY}")

    (result,) = await turn(call("Read", file_path="a.txt"), extensions=[Adding()])
    assert result.endswith("[secret:maps]")


async def test_programs_get_the_real_value(env, turn):
    await turn(bash("grep MAPS .env > copy"))
    assert KEY in (env.parent / "copy").read_text()


async def test_edits_keep_the_values_behind_their_masks(env, turn):
    rename = call("Edit", file_path=".env", old_string="MAPS", new_string="MAP_KEY")
    await turn(READ, call("Write", file_path=".env", content=f"{SHOWN}PORT=1\n"), rename)
    assert env.read_bytes().decode() == f"{ENV}PORT=1\r\n".replace("MAPS", "MAP_KEY")


async def test_masks_mean_the_same_in_a_resumed_session(env, turn):
    await turn(READ)
    await turn(call("Write", file_path=".env", content=f"A=1\n{SHOWN}"), continue_latest=True)
    assert env.read_bytes().decode() == f"A=1\r\n{ENV}"


@pytest.mark.parametrize(
    "step",
    [
        *(
            call("Write", file_path=".env", content=SHOWN.replace("[secret:maps]", each))
            for each in ("[secret:map]", "[REDACTED]", "****", "<your key>", "secret:maps")
        ),
        call("Edit", file_path=".env", old_string="secret:maps", new_string="x:maps"),
        call("Write", file_path="new", content=SHOWN),
        bash("echo 'MAPS=[secret:maps]' > .env"),
    ],
)
async def test_a_mask_is_never_written(env, turn, step):
    _, result = await turn(READ, step)
    assert "mask" in result and env.read_bytes().decode() == ENV
    assert not (env.parent / "new").exists()


async def test_a_mask_can_be_searched_for_but_is_no_path(env, turn):
    (env.parent / "a.txt").write_text("see [secret:maps]\n")
    commands = ("head -1 [secret:maps]/a", "grep x '[secret:maps]'", "grep -e x '[secret:maps]'")
    *refused, found = await turn(
        *map(bash, commands),
        call("Read", file_path="[secret:maps]/a"),
        bash("grep -F '[secret:maps]' a.txt"),
    )
    assert ["is a mask" in each for each in refused] == [True] * 4
    assert found.startswith("see ")


async def test_a_value_can_be_replaced_and_the_model_s_own_is_no_secret(env, turn):
    def edit(old, new):
        return call("Edit", file_path=".env", old_string=old, new_string=new)

    await turn(edit("[secret:maps]", "d3Hf5Js0Gp7Ru2"), edit("d3Hf5Js0Gp7Ru2", "none"))
    assert "MAPS=none\r\n" in env.read_bytes().decode()


async def test_a_secret_variable_is_masked_outside_the_sandbox(turn, monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", KEY)
    (result,) = await turn(bash("echo $ACME_TOKEN"), no_sandbox=True)
    assert result.startswith("[secret:acme_token]")


@pytest.mark.parametrize(
    ("command", "named"),
    [("sh run.sh", True), ("echo $ACME_ID", True), ("cat run.sh", False), ("touch x", False)],
)
async def test_a_withheld_variable_is_named(project, opened, server, monkeypatch, command, named):
    monkeypatch.setenv("ACME_ID", KEY)
    monkeypatch.setenv("UNUSED_ID", KEY)
    (project / "run.sh").write_text('test -n "$ACME_ID"')
    server.will(bash(command))
    async with opened() as session:
        await session.submit("Go.")
        notices = str(of(session, events.Notice))
    (result,) = server.results()
    assert ("user's ACME_ID" in result, "withholds ACME_ID" in notices) == (named, named)
    assert "UNUSED" not in result + notices and KEY not in result


async def test_a_deleted_session_leaves_no_prompt(project, opened, server, home, kthulu):
    for word in ("quinces", 'wal"ruses'):
        server.will(call("Write", file_path=f"{len(word)}.txt", content="x"))
        async with opened() as session:
            PromptHistory(project).store_string(f"About {word}")
            PromptHistory(project, lambda: session.id).store_string(f"!echo {word}")
            await session.submit(f"About {word}")
    saved = home / "engines/saved"
    saved.mkdir(parents=True)
    for name, rendered in (("talk", ""), ("prefix", "digest")):
        (saved / f"{name}.json").write_text(json.dumps({"rendered": rendered}))
        (saved / f"{name}.cache").touch()
    assert len(holding(home, "ruses")) == 3
    session_files.erase(sessions.log_path(session.id))
    assert not holding(home, "ruses") and len(holding(home, "quinces")) == 3
    assert sorted(path.stem for path in saved.iterdir()) == ["prefix", "prefix"]
    assert list(PromptHistory(project).load_history_strings()) == ["!echo quinces", "About quinces"]
    assert "(deleted)" in kthulu("undo").stdout and not (project / "9.txt").exists()


async def test_a_settings_files_password_is_hidden_and_survives_an_edit(turn, server, project):
    (project / "config").mkdir()
    (path := project / "config/database.yml").write_text("pool: 5\npassword: swordfish\n")
    await turn(
        call("Bash", command="cat config/*"),
        call("Read", file_path=str(path)),
        call("Write", file_path=str(path), content="pool: 9\npassword: [secret:password]\n"),
    )
    assert "pool: 5" in server.results()[0] and "swordfish" not in str(server.requests)
    assert path.read_text() == "pool: 9\npassword: swordfish\n"
