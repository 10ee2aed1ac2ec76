"""The daemon's preferences, devices and keys."""

import asyncio
import ctypes.util
import json
import re
import subprocess
import sys

import pytest

from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.voice.daemon import hotkey, preferences
from kthulu.voice.daemon.devices import Devices
from tests.support.audio import Sounddevice, device, until
from tests.support.machine import need


def test_the_daemon_imports_no_model_library():
    code = "import sys, kthulu.cli.voice, kthulu.voice.daemon.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = "faster_whisper ctranslate2 onnxruntime piper torch av tokenizers xllamacpp gguf"
    assert "websockets" in loaded
    assert not {*heavy.split()} & {*loaded}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_preferences_are_read_as_people_type_them(home, encoding):
    text = '{\r\n"URL": "4000", "allowSession": "true", "microphone": 3, "speaker": null}\r\n'
    (home / "daemon.json").write_text(text, encoding)
    found = preferences.load({"hotkey": "f2"})
    assert (found.url, found.allow_session) == ("ws://127.0.0.1:4000", True)
    assert (found.microphone, found.speaker, found.hotkey) == (3, "", "f2")
    assert (home / "daemon.json").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"hotkey": f9}', "line 1"),
        ("[]", "Expected `object`"),
        ('{"microfone": 1}', "Did you mean microphone"),
        ('{"version": 2, "new": 1}', "newer Kthulu"),
        ('{"longest_seconds": 0}', "longest_seconds"),
        ('{"url": "ftp://a"}', "not an address"),
        ('{"token": "a\\nb"}', "one line of ASCII"),
        pytest.param("[" * 50_000, "Cannot read", id="deep"),
    ],
)
def test_a_mistake_in_the_preferences_is_named(home, text, complaint):
    (home / "daemon.json").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        preferences.load({})


def test_a_token_is_remembered_for_its_own_host_only(home):
    (home / "daemon.json").write_text('{"beep": false}')
    preferences.remember({"token": "t"})
    assert json.loads((home / "daemon.json").read_text()) == {
        "version": 1,
        "beep": False,
        "token": "t",
    }
    assert preferences.load({"url": "4000"}).token == "t"
    assert preferences.load({"url": "other.invalid"}).token == ""


def test_a_device_is_chosen_by_number_or_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", sound := Sounddevice())
    sound.plugged += [device("USB Mic", inputs=1), device("USB Mic Pro", inputs=1)]
    sound._initialize()
    find = Devices().find
    assert [find("input", each) for each in ("", 2, "3", "usb mic", "PRO")] == [0, 2, 3, 2, 3]
    for wanted, complaint in (("usb", "2 microphones match"), (1, "No microphone matches")):
        with pytest.raises(KthuluError, match=complaint):
            find("input", wanted)


def test_a_missing_library_is_named_with_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sounddevice", None)
    with pytest.raises(KthuluError, match=r"daemon extra.*install.*sounddevice"):
        Devices()
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    del sys.modules["sounddevice"]
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KthuluError, match="libportaudio2"):
        Devices()


def test_an_alsa_that_defines_nothing_is_named(kthulu, monkeypatch, tmp_path):
    need(ctypes.util.find_library("portaudio"), "PortAudio")
    (tmp_path / "alsa.conf").touch()
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))
    monkeypatch.setenv("PULSE_SERVER", f"unix:{tmp_path}/none")
    monkeypatch.setenv("JACK_NO_START_SERVER", "1")
    done = kthulu("voice", "daemon")
    # A PortAudio that survives it gets as far as the missing pairing.
    assert done.returncode > 0 and re.search("Check ALSA_CONFIG_PATH|not paired", done.stderr)


async def test_a_held_hotkey_is_one_press_however_it_repeats():
    seen = []
    key = hotkey.Hotkey("Control + F9", lambda: seen.append("down"), lambda: seen.append("up"))
    key.changed("f9", True)
    key.changed("a", True)
    assert not seen
    key.changed("ctrl_r", True)
    for pressed in (True, True, False, True, False, True):
        key.changed("f9", pressed)
    await asyncio.sleep(2 * hotkey.REPEAT_SECONDS)
    assert seen == ["down"]
    key.changed("ctrl_r", False)
    await until(lambda: seen == ["down", "up"])
