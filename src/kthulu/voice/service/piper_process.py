"""Runs Piper in a worker process; no other module imports it, since it is under the GPL."""

import json
import threading
from pathlib import Path
from types import SimpleNamespace

from kthulu.voice.service.worker_process import Handler, Json, WorkerRequest, serve


def load(options: Json) -> Handler:
    import onnxruntime
    from piper import PiperConfig, PiperVoice, SynthesisConfig

    described = json.loads(Path(f"{options['path']}.json").read_bytes())
    config = PiperConfig.from_dict(described)
    if config.phoneme_type.value not in ("espeak", "text"):
        raise ValueError("this voice would download dictionaries of its own")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options["threads"], 4
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(options["path"], settings, ["CPUExecutionProvider"])
    pace = SynthesisConfig(length_scale=config.length_scale / options["speed"])
    one_at_a_time = threading.Lock()

    def speak(job: WorkerRequest) -> tuple[Json, bytes]:
        run = onnxruntime.RunOptions()
        job.on_cancel = lambda: setattr(run, "terminate", True)
        stoppable = SimpleNamespace(run=lambda outputs, inputs: session.run(outputs, inputs, run))
        text = job.request["text"].replace("[[", "[ [")  # which would begin raw phonemes
        with one_at_a_time:
            chunks = () if job.cancelled else PiperVoice(stoppable, config).synthesize(text, pace)
            return {"rate": config.sample_rate}, b"".join(each.audio_int16_bytes for each in chunks)

    return speak


if __name__ == "__main__":
    serve(load)
