"""`/voice` in the real command."""

import re
import subprocess
import sys
import threading
import wave
from contextlib import closing

import psutil
import pytest
from prompt_toolkit.history import InMemoryHistory
from websockets.sync.client import connect

from kthulu.terminal.draft import Draft
from kthulu.voice import wire
from kthulu.voice.daemon import control
from kthulu.voice.service import local
from tests.support.audio import Pulse
from tests.support.machine import eventually
from tests.support.server import Answer, call, say
from tests.support.speech import real_settings, real_speech, speech_service_in_thread, tone

ESC, LEFT, CTRL_T = "\x1b", "\x1b[D", "\x14"
SSH = {"SSH_CONNECTION": "192.0.2.1 50000 192.0.2.7 2222"}


@pytest.fixture(autouse=True)
def no_desktop(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def service():
    with speech_service_in_thread() as running:
        yield running


class Laptop:
    """A daemon that plays nothing to its end, so that the session is speaking until it hushes."""

    def __init__(self, service):
        self._service = service
        headers = {"Authorization": f"Bearer {service.token}"}
        self.socket = connect(
            service.url + wire.DAEMON, additional_headers=headers, proxy=None, max_queue=None
        ).__enter__()
        self.send(wire.Hello("laptop"))

    def send(self, *messages):
        for each in messages:
            self.socket.send(each if isinstance(each, bytes) else wire.encode(each))

    def says(self, text):
        self._service.recognizer.will(text)
        self.send(wire.Talk(), tone(1), wire.Done())

    def gets(self, kind):
        while True:
            frame = self.socket.recv(40)
            if isinstance(frame, str) and isinstance(wire.decode(frame), kind):
                return

    def close(self):
        self.socket.close()


def test_nothing_of_voice_is_imported_before_it_is_asked_for():
    code = "import sys, kthulu.cli.agent, kthulu.terminal.screen; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "kthulu.terminal.repl" in loaded
    assert not re.search(r"kthulu\.(terminal\.)?voice|websockets|sounddevice", loaded)


def test_words_spoken_before_or_during_a_question_are_no_answer():
    draft = Draft(InMemoryHistory())
    draft.dictate("yes")
    draft.ask("first")
    draft.shown()
    assert not draft.answering
    draft.clear()
    assert not draft.dictate("always") and not draft.buffer.text
    draft.ask("")
    assert draft.buffer.text == "always"
    draft.ask("second")
    assert not draft.buffer.text


def test_over_ssh(terminal, server, service, project):
    (project / "stats.py").write_text("def running_mean(): ...\n")
    gate = threading.Event()
    first, rest = say("I **fixed** it.\n```py\nx = 1\n```\nSee stats.py. And"), say(" never this.")
    server.will(Answer([*first.parts[:-1], gate.wait, *rest.parts]))
    shown = terminal(columns=140, **SSH).sees("Ask for").send("/voice")
    shown.sees(f"={service.token} kthulu voice daemon --allow-session")
    assert re.search(rf"-L 31770:127.0.0.1:{service.port} -p 2222 \S+@192.0.2.7", shown.text)
    with closing(Laptop(service)) as laptop:
        shown.sees("Voice is on, through laptop").press(f"ab{LEFT}{CTRL_T}")
        laptop.gets(wire.Listen)
        service.recognizer.will("mend [red]it[/red]")
        laptop.send(wire.Talk())
        shown.until(lambda: laptop.send(tone(0.1)) or "● Listening mend" in shown.text)
        laptop.send(wire.Done())
        shown.sees("› a mend [red]it[/red] b")
        assert not server.requests
        shown.send("").sees("♪ Speaking")
        shown.until(lambda: service.voice.said == ["I fixed it.", "See stats.py."])
        laptop.send(wire.Talk(), tone(1))
        shown.sees("● Listening").press(ESC)
        laptop.gets(wire.Cancel)
        gate.set()
        server.will("The next answer.")
        shown.idle().send("more").idle(2).sees("♪ Speaking")
        laptop.gets(wire.Mark)
        shown.until(lambda: service.voice.said[2:] == ["The next answer."])
        shown.press(ESC).sees("♪ Ctrl-T to talk")
        for times in range(1, 60):  # the names are gathered in the background
            laptop.says("")
            if shown.sees("No words were heard", times) and service.recognizer.hints:
                break
        assert {"running_mean", "stats.py"} <= {*service.recognizer.hints}
    shown.sees("The link to laptop is lost").send("/voice off").sees("Voice is off")
    assert shown.send("typed").idle(3).press("\x04").ended() == 0


def test_what_is_sent_at_once_approves_and_runs_nothing(
    terminal, server, service, project, configure
):
    configure("voice.send = true")
    server.will("Said.", "Said.", call("Write", file_path="a.txt", content="a"), "Refused.")
    shown = terminal("/voice", **SSH)
    with closing(Laptop(service)) as laptop:
        shown.sees("Voice is on")
        for turn, words in enumerate(("!touch ran", "/quit"), 1):
            laptop.says(words)
            shown.idle(turn)
            assert server.requests[-1]["messages"][-1]["content"].endswith(words[1:])
        laptop.says("write it")
        shown.sees("y yes")
        laptop.says("Yes.")
        shown.sees("Only the keyboard answers").send("").send("n").sees("Refused.").sees("› Yes.")
    assert not list(project.iterdir())


def test_a_machine_without_sound_says_so_and_typing_goes_on(terminal, service, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    shown = terminal("/voice", PYTHONPATH=str(tmp_path)).sees("! Sound needs PortAudio")
    shown.send("typed").idle().send("/voice status").sees("Voice is off")


@pytest.fixture
def pulse():
    with closing(Pulse()) as started:
        yield started


@pytest.mark.real
@pytest.mark.timeout(300)
def test_speech_reaches_the_model_and_its_answer_the_speaker(
    terminal, server, configure, kthulu, pulse, tmp_path
):
    configure(real_settings())
    request = real_speech("Please rename the function and then run all the tests.")
    answer = "The function has a new name.\n```\nelephant\n```\nAll the **tests** are green."
    server.otherwise = answer
    try:
        shown = terminal("/voice", **pulse.environment)
        shown.until(lambda: "♪ Ctrl-T to talk" in shown.text, "the models", 150)
        started = psutil.Process(shown.child.pid).children(recursive=True)
        assert not pulse.is_recording()
        shown.press(CTRL_T).sees("● Listening")
        assert pulse.is_recording()
        pulse.say(request + bytes(16_000))
        shown.press(CTRL_T).until(
            lambda: re.search(r"› (?!/voice|Ask for)\w", shown.text), "it", 90
        )
        assert not pulse.is_recording()
        before = len(pulse.heard()) // 2 * 2
        shown.send("").sees("♪ Speaking").idle().sees("♪ Ctrl-T to talk")
        said = server.requests[-1]["messages"][-1]["content"].rpartition("\n")[2]
        assert len({"please", "rename", "function", "run", "tests"} & words(said)) >= 4, said

        end = len(pulse.heard()) + pulse.RATE  # what was still on its way to the speaker
        eventually(lambda: len(pulse.heard()) > end)
        with wave.open(str(tmp_path / "heard.wav"), "wb") as file:
            file.setparams((1, 2, pulse.RATE, 0, "NONE", ""))
            file.writeframes(pulse.heard()[before : end // 2 * 2])
        heard = words(kthulu("voice", "transcribe", tmp_path / "heard.wav").stdout)
        assert len({"function", "new", "name", "tests", "green"} & heard) >= 4, heard
        assert "elephant" not in heard

        assert shown.press("\x04").ended() == 0
        assert started and local.SERVICE.running() is None and not control.is_running()
    finally:
        kthulu("voice", "stop")
        kthulu("boss", "stop")


def words(text):
    return set(re.findall(r"\w+", text.lower()))
