import asyncio
import sys

import pytest

from kthulu.features import lsp as lsp_feature
from kthulu.protocol.messages import ToolCall
from tests.support.confined import answering, only
from tests.support.doctor import findings
from tests.support.lsp import edit, errors, lsp, running, write
from tests.support.server import call, calls

TY = f"{sys.prefix}/bin/ty"


def python(*command):
    return {"servers": {"python": {"command": command}}}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["no-such-server"], "Correct lsp.servers.python.command"),
        (["sh -c 'echo no licence >&2'"], "stopped (no licence)"),
        (["sh", "-c", r"printf 'Content-Length: 2\r\n\r\n[]'; sleep 100"], "stopped"),
    ],
)
async def test_a_broken_server_leaves_edits_alone(turn, command, reason):
    edited, asked = await turn(
        write("a.py", "a\n"), lsp("hover", "a.py", "a"), lsp=python(*command)
    )
    assert "\n" not in edited and edited.startswith("Created") and reason in asked


async def test_a_silent_server_holds_up_one_edit_only(turn, project, monkeypatch):
    waits, wait = [], asyncio.wait

    def counted(what, **options):
        waits.append(options.get("timeout"))
        return wait(what, **options)

    monkeypatch.setattr(asyncio, "wait", counted)
    settings = python("sleep", "1000") | {"wait_seconds": 0.123}
    await turn(write("a.py", "a\n"), edit("a.py", "a", "b"), edit("a.py", "b", "c"), lsp=settings)
    assert (project / "a.py").read_text() == "c\n" and waits.count(0.123) == 1
    assert not running("sleep")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
async def test_a_server_cannot_change_the_project(turn, files, project, monkeypatch, sandbox):
    only(monkeypatch, sandbox)
    files({"a.py": "a = 1\n"})
    command = python("sh", "-c", f"touch made; exec {TY} server")
    [hover] = await turn(lsp("hover", "a.py", "a"), lsp=command)
    assert "1" in hover and not (project / "made").exists()


async def test_the_repositorys_own_program_needs_the_sandbox_or_trust(turn, files, project):
    tsc = "node_modules/.bin/tsc"
    package = {"node_modules/typescript/package.json": '{"version": "7.0.0"}'}
    files({"a.ts": "let a;\n", tsc: "#!/bin/sh\ntouch ran\n"} | package)
    (project / tsc).chmod(0o755)
    for options in ({}, {"no_sandbox": True}, {"no_sandbox": True, "trust": True}):
        await turn(lsp("hover", "a.ts", "a"), **options)
        assert (project / "ran").exists() == ("trust" in options)


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_repositorys_servers_count_once_it_is_trusted(files, opened, server, trusted):
    config = f'[lsp.servers.mine]\ncommand = "{TY} server"\nextensions = "BZL"\n'
    files({".kthulu/config.toml": config, "a.bzl": "a = 12\n"})
    server.will(lsp("hover", "a.bzl", "a"))
    async with opened(interactive=True) as session:
        answering(session, trusted)
        await session.submit("Go.")
    assert ("12" if trusted else "No language server is set") in server.results()[0]


async def test_diagnostics_can_be_turned_off(turn):
    off = ({"diagnostics": False}, {"enabled": False}, {"servers": {"python": {"enabled": False}}})
    for number, settings in enumerate(({}, *off)):
        [result] = await turn(write(f"a{number}.py", "wrong\n"), lsp=settings)
        assert bool(errors(result)) == (not settings)


async def test_a_missing_package_counts_where_the_project_has_an_environment(turn, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    _, result = await turn(
        call("Bash", command=f"{sys.executable} -m venv --without-pip .venv"),
        write("a.py", "import invented\n"),
    )
    assert "invented" in errors(result)[0]


def test_doctor_names_each_server(project, configure):
    configure('[lsp.servers.go]\ncommand = "no-such-server"\nextensions = [".go"]')
    found = findings(lsp_feature, project)
    assert (True, f"python: {TY}") in found
    assert [text for ok, text in found if ok is False] == [
        "no-such-server is not installed. Correct lsp.servers.go.command."
    ]


def test_doctor_raises_no_alarm_over_a_server_that_nobody_asked_for(
    project, configure, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    assert [ok for ok, _ in findings(lsp_feature, project)] == [True, None, None]
    configure('[lsp.servers.C]\ncommand = "no-such-server"')
    assert [ok for ok, _ in findings(lsp_feature, project)] == [False, True, None]


@pytest.mark.parametrize(("driver", "started"), [("native", True), ("guided", False)])
async def test_a_guided_model_gets_no_diagnostics(opened, driver, started):
    settings = {"models": {"*": {"driver": driver}}, "lsp": {"wait_seconds": 60}}
    async with opened(settings=settings) as session:
        await session.connect()
        await session.pipeline.run(
            [ToolCall("Write", {"file_path": "a.py", "content": "x\n"}, "1")]
        )
        await session.submit("Go on.")
        assert bool(running("ty")) == started


async def test_what_the_same_reply_fixes_is_not_reported(turn, files):
    files({"a.py": "def f(): ...\n", "b.py": "import a\n\na.f()\n"})
    rename = [("a.py", "def f", "def g"), ("b.py", "a.f()", "a.g(size)")]
    rename += [("b.py", "a.g(size)", "a.g()\nleft")]
    names = ("file_path", "old_string", "new_string")
    results = await turn(calls(*(("Edit", dict(zip(names, r, strict=True))) for r in rename)))
    assert [errors(r) for r in results] == [[], [], ["b.py:4: Name `left` used when not defined"]]
