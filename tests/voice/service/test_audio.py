import asyncio
import io
import struct
import wave
from types import SimpleNamespace

from kthulu.voice import wire
from kthulu.voice.service import audio
from kthulu.voice.service.synthesis import SpeechQueue


def test_a_file_whose_tags_are_not_utf8_is_read():
    with wave.open(plain := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(b"\x01\x00" * 1600)
    tags = b"INFOINAM" + struct.pack("<I", 6) + "Café!\0".encode("latin-1")
    head, sound = plain.getvalue()[8:36], plain.getvalue()[36:]
    body = head + b"LIST" + struct.pack("<I", len(tags)) + tags + sound
    tagged = io.BytesIO(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert audio.decode(tagged, "a.wav") == (b"\x01\x00" * 1600, 16_000)


async def test_a_fault_in_a_library_is_reported_and_the_queue_goes_on():
    async def loaded():
        raise TypeError("no such option")

    failures = asyncio.Queue()
    speaker = SpeechQueue(
        SimpleNamespace(loaded=loaded), None, lambda *said: failures.put_nowait(said)
    )
    for id in (1, 2):
        speaker.add(wire.Speak(id=id, text="Hello."))
    first, second = await failures.get(), await failures.get()
    assert (first[0], second[0]) == (1, 2) and "no such option" in first[1]
