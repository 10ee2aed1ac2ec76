"""`say`, `transcribe` and `token`, files of sound, models from the hub, and a speech server."""

import io
import json
import threading
import wave
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from kthulu.cli.voice import command
from kthulu.config.settings import VoiceSettings
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Approval
from kthulu.voice.service import audio, models
from tests.support.speech import speech_service_in_thread, tone


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).output


def wav(sound, rate=16_000, channels=1, width=2):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes(sound)
    return file.getvalue()


class Remote(BaseHTTPRequestHandler):
    """A stand-in for the hub, and for a speech server."""

    def do_GET(self):
        self.server.asked.append(self.path)
        files, name = self.server.files, self.path.partition("/resolve/main/")[2]
        listed = [{"path": path, "size": len(data)} for path, data in files.items()]
        self.answer(200, files[name] if name else json.dumps(listed).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append((self.path, self.headers["Authorization"], body))
        self.answer(*self.server.reply)

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def remote():
    with ThreadingHTTPServer(("127.0.0.1", 0), Remote) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        server.reply = 200, wav(tone(0.5, 24_000), 24_000)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_what_say_writes_in_any_format_is_transcribed_by_the_running_service(project):
    with speech_service_in_thread() as service:
        for suffix in (".WAV", ".flac", ".mp3", ".m4a", ".ogg"):
            assert run("say", "x" * 50, "--out", file := project / f"said{suffix}") == ""
            assert run("transcribe", file, "--hint", "UserStore") == "hello\n"
        assert service.recognizer.heard == pytest.approx([0.7] * 5, abs=0.08)
        assert service.recognizer.hints == ["UserStore"]
        assert run("token") == f"{service.token}\n"
        assert service.token not in run("token", "--new")


def test_say_takes_leading_dashes_as_text_and_leaves_markup_out(project):
    texts = {
        "- **one** item\n```\ncode\n```": "one item",
        "--force is risky": "--force is risky",
        "-5": "-5",
        "    Indented\n    words.": "Indented words.",
    }
    with speech_service_in_thread() as service:
        for text in texts:
            assert run("say", text, f"--out={project / 'my words.wav'}", "-y") == ""
        assert service.voice.said == list(texts.values())
        (project / "link.wav").symlink_to(project / "gone/said.wav")
        with pytest.raises(KthuluError, match=r"Cannot write .*link\.wav: No such.*Change --out"):
            run("say", "hello", "--out", project / "link.wav")


@pytest.mark.parametrize(("rate", "channels", "width"), [(8_000, 1, 2), (96_000, 6, 4)])
def test_any_rate_and_number_of_channels_is_read(rate, channels, width):
    samples = np.frombuffer(tone(1, rate), "<i2").astype(f"<i{width}") << 8 * (width - 2)
    file = io.BytesIO(wav(samples.repeat(channels).tobytes(), rate, channels, width))
    heard = np.frombuffer(audio.decode(file, "it", 16_000)[0], "<i2")
    assert len(heard) == pytest.approx(16_000, abs=40)
    assert np.abs(np.fft.rfft(heard, 16_000)).argmax() == 440


def test_bad_files_and_texts_are_refused_before_any_model_is_wanted(project):
    (project / "other.wav").write_bytes(wav(tone(1)))
    for content, said in (
        (b"", "is empty"),
        (wav(b""), "no sound|damaged"),
        (b"RIFF" + bytes(range(200)), "damaged"),
        (b"ffconcat version 1.0\nfile other.wav\n", "is not sound"),
        (wav(bytes(601 * 1_000), 1_000, width=1), "longer than 10 minutes"),
    ):
        (project / "in.wav").write_bytes(content)
        with pytest.raises(KthuluError, match=said):
            run("transcribe", project / "in.wav")
    for text, out, said in (
        (" ... ", "a.wav", "nothing to say"),
        ("x" * 20_001, "a.wav", "over 20,000"),
        ("Hello", "a.txt", "Use one of .wav"),
        ("Hello", "gone/a.wav", "no folder"),
    ):
        with pytest.raises(KthuluError, match=said):
            run("say", text, "--out", project / out)


def test_a_speech_server_gets_its_options_and_its_failures_are_named(remote, configure, project):
    configure(
        f'[voice.server]\nurl = "{remote.url}"\napi_key = "k"\nvoice = "mine"\n'
        "exaggeration = 0.8\ncfg_weight = 0.3\nextra.temperature = 0.5"
    )
    run("say", "Hello there.", "--out", out := project / "a.wav")
    fields = {"model": "tts-1", "input": "Hello there.", "voice": "mine", "speed": 1.0}
    fields |= {"response_format": "wav", "exaggeration": 0.8, "cfg_weight": 0.3, "temperature": 0.5}
    assert remote.asked == [("/v1/audio/speech", "Bearer k", fields)]
    with wave.open(str(out)) as written:
        assert (written.getframerate(), written.readframes(12_000)) == (24_000, tone(0.5, 24_000))
    for remote.reply, said in (((422, b"no voice"), "422: no voice"), ((200, b"{}"), "not sound")):
        with pytest.raises(KthuluError, match=said):
            run("say", "Hello.", "--out", out)


def test_chatterboxs_own_route_takes_a_voice_to_clone(remote, configure, project):
    cloned = 'extra = {voice_mode = "clone", reference_audio_filename = "me.wav"}'
    configure(f'[voice.server]\nurl = "{remote.url}/tts"\nexaggeration = 1\n{cloned}')
    run("say", "Hello.", "--out", project / "a.wav")
    ((path, _, body),) = remote.asked
    wanted = {"text": "Hello.", "exaggeration": 1, "reference_audio_filename": "me.wav"}
    assert path == "/tts" and wanted.items() <= body.items()


async def test_the_hub_hears_nothing_until_the_user_agrees_once_to_both(remote, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", remote.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    voice = "en/en_GB/cori/high/en_GB-cori-high.onnx"
    names = ("config.json", "tokenizer.json", "model.bin", "other.bin", voice, f"{voice}.json")
    remote.files = {name: name.encode() for name in names}
    settings = VoiceSettings(whisper="some/whisper", voice="en_GB-cori-high", device="cpu")
    answers, questions = [False, True], []

    async def ask(request):
        questions.append(request.question)
        return Approval("", answers.pop(0))

    with pytest.raises(KthuluError, match="--yes"):
        await models.obtain(models.choose(settings).all, lambda _: None, ask)
    assert remote.asked == []
    for _ in range(2):
        await models.obtain((choice := models.choose(settings)).all, lambda _: None, ask)
    assert len(questions) == 2 and "some/whisper and en_GB-cori-high" in questions[1]
    assert choice.voice.path.read_text() == voice
    assert {each.name for each in choice.whisper.path.iterdir()} == set(names[:3])


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("whisper", "/no/such", "no model at"),
        ("whisper", "huge!", "Name a size"),
        ("whisper", "config.toml", "not a Whisper model"),
        ("voice", "amy", "Name a Piper voice"),
        ("voice", "config.toml", "not a Piper voice"),
    ],
)
def test_a_wrong_model_setting_is_named(key, value, said):
    with pytest.raises(KthuluError, match=said):
        models.choose(msgspec.convert({key: value, "device": "cpu"}, VoiceSettings))
