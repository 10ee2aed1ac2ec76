"""Which engine runs, what is said of it, and the offer of a better one."""

import os

import pytest

from kthulu.boss.engines import advice, installed, locate, program
from kthulu.boss.hardware import GIB, Machine
from kthulu.boss.install import builds
from kthulu.config.settings import EngineSettings
from kthulu.protocol.events import ApprovalRequest, Notice
from kthulu.runtime import locks
from tests.support import boss, toy_gguf
from tests.support.engine_builds import REAL, script

UNIFIED = '[ "$1" = serve ] || exit 1; shift; export LLAMA_APP_CMD=serve'


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def put(name, text):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
        return str(folder / name)

    return put


@pytest.fixture
def start(opened, tmp_path, monkeypatch, processor):
    """Connects a session on a processor with AMX. Returns its questions and its notices."""
    monkeypatch.delenv("KTHULU_ENGINE_OFFER")
    processor("avx2 amx_int8")
    model = str(toy_gguf.model(tmp_path / "toy.gguf"))

    async def run(answer=None, **options):
        events = []

        def on(event):
            events.append(event)
            if isinstance(event, ApprovalRequest):
                session.answer(event.id, answer)

        chosen = {"base_url": None, "model": model, "context_window": 2048, "yes": False}
        async with opened(**chosen | options, on_event=on) as session:
            await session.connect()
        questions = [e.question for e in events if isinstance(e, ApprovalRequest)]
        notices = [e.text for e in events if isinstance(e, Notice) and "nstall" in e.text]
        return questions, notices

    return run


async def where():
    return [each["where"] for each in (await boss.status())["models"]]


async def test_the_users_own_comes_first(install, mirror, on_path, tmp_path):
    mirror.release()
    await install()
    on_path("llama", f"#!/bin/sh\ntouch {tmp_path}/ran")  # another program of that name
    assert locate.find(EngineSettings()) == str(installed.path())
    assert not (tmp_path / "ran").exists()
    assert on_path("llama", script(UNIFIED)) == locate.find(EngineSettings())
    assert on_path("llama-server", script()) == locate.find(EngineSettings())
    assert locate.find(EngineSettings(program="installed")) == str(installed.path())


async def test_the_unified_program_serves_and_gets_no_offer(start, mirror, on_path):
    unified = on_path("llama", script(UNIFIED))
    assert await start(interactive=True, offers=True) == ([], [])
    assert await where() == [unified]


@pytest.mark.parametrize(
    ("flags", "info", "unused"),
    [
        ("avx2 avx512bw avx512_vnni", "AVX2 = 1 |", ["AVX-512", "AVX-512 VNNI"]),
        ("avx2 avx_vnni avx512bw avx512_vnni", "AVX2 = 1 | AVX512 = 1 | AVX512_VNNI = 1", []),
        ("avx2 avx512bw", "AVX2 = 1 | AVX512 = 0 | AVX512_VBMI = 1", ["AVX-512"]),
        ("asimd asimddp i8mm", "NEON = 1 | DOTPROD = 1", ["i8mm"]),
    ],
)
def test_unused_instruction_sets(processor, on_path, flags, info, unused):
    processor(flags)
    problem = advice.cpu_problem(on_path("server", f"#!/bin/sh\necho 'system_info: {info}'"))
    assert f"processor's {', '.join(unused)}, so" in problem if unused else not problem


def test_real_engines_say_what_they_were_built_for(processor, mirror):
    processor("avx2 amx_int8")
    problem, cure = advice.report(str(REAL), "auto", Machine(GIB, 1))
    assert "AMX" in problem and 'program = "installed"' in cure
    assert "AMX" in advice.cpu_problem("xllamacpp")


async def test_a_yes_to_the_offer_runs_this_session_on_the_new_engine(start, mirror):
    mirror.release()
    (question,), _ = await start(True, interactive=True, offers=True)
    assert "AMX" in question and "Download llama.cpp" in question
    assert await where() == [str(installed.path())]
    assert await start(interactive=True, offers=True) == ([], [])


async def test_a_no_is_remembered(start, mirror):
    mirror.release()
    assert (await start(False, interactive=True, offers=True))[0]
    assert await start(interactive=True, offers=True) == await start() == ([], [])
    assert mirror.asked == []


async def test_a_failed_install_does_not_end_the_session(start, mirror):
    _, (notice,) = await start(True, interactive=True, offers=True)
    assert "404" in notice and await where() == ["xllamacpp"]


@pytest.mark.parametrize(
    "options", [{}, {"interactive": True}, {"yes": True, "interactive": True, "offers": True}]
)
async def test_a_run_that_must_not_wait_is_told_the_command_once(start, mirror, options):
    mirror.release()
    questions, (notice,) = await start(**options)
    assert not questions and "`kthulu engine install`" in notice and mirror.asked == []
    assert await start(**options) == ([], [])
    assert (await start(False, interactive=True, offers=True))[0]


async def test_a_session_does_not_wait_for_anothers_install(start, mirror):
    async with locks.holding(installed.folder() / "lock", print):
        assert await start(interactive=True, offers=True) == ([], [])


async def test_what_cannot_be_installed_is_said_once(start, mirror, monkeypatch):
    monkeypatch.setattr(builds, "_missing_tools", lambda backend: "There is no cmake.")
    questions, notices = await start(interactive=True, offers=True)
    assert not questions and len(notices) == 1
    assert await start(interactive=True, offers=True) == ([], [])


def test_an_engine_is_not_asked_anything_from_inside_the_project(on_path, project, monkeypatch):
    monkeypatch.chdir(project)
    server = on_path("server", f"#!/bin/sh\npwd >> {project}/folders")
    program.version(server), program.system_info(server)
    folders = (project / "folders").read_text().splitlines()
    assert len(folders) == 2 and str(project) not in folders


def test_a_server_is_read_while_it_waits_for_its_model(on_path):
    """llama.cpp logs from a thread, and loses what is pending when it exits."""
    late = '#!/bin/sh\n(sleep 0.2; kill -0 $$ && echo "system_info: AVX2 = 1") &\ncat "$3"'
    assert program.system_info(on_path("server", late)) == "system_info: AVX2 = 1"


async def test_there_is_no_offer_without_a_gain(start, mirror, processor):
    processor("avx2")
    assert await start(interactive=True, offers=True) == ([], [])


async def test_the_commands(install, mirror, kthulu):
    assert "the bundled engine" in kthulu("engine").stdout
    refused = kthulu("engine", "install")
    assert refused.returncode == 1 and "Add --yes" in refused.stderr and mirror.asked == []
    mirror.release()
    record = await install()
    assert str(record) in kthulu("engine").stdout and str(record) in kthulu("doctor").stdout
    assert "freed" in kthulu("engine", "remove").stdout
    assert os.listdir(installed.folder()) == ["lock"]
    assert "the bundled engine" in kthulu("engine", "status").stdout
    assert kthulu("engine", "remove").stdout == "No engine is installed.\n"
