"""Trains as a WorkerConfig says, or has `accelerate launch` start several processes that do."""

import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from kthulu.protocol.errors import KthuluError
from kthulu.training import runs
from kthulu.training.runs import StoredRun, WorkerConfig


def main(config: WorkerConfig) -> NoReturn:
    os.umask(0o077)
    gc.disable()  # importing makes many objects and no garbage
    folder, status = StoredRun.folder_of(config.run), 0
    try:
        if config.launch:
            _launch(config)
        else:
            signal.signal(signal.SIGTERM, lambda *_: (folder / runs.STOP).touch())
            from kthulu.training.worker.fit import fit

            gc.freeze()
            gc.enable()
            fit(config)
    except Exception as error:
        traceback.print_exc()
        said = str(error) if isinstance(error, KthuluError) else f"{type(error).__name__}: {error}"
        with suppress(OSError), (folder / runs.FAILURE).open("x") as file:  # the first is the cause
            file.write(said)
        status = 1
    sys.stdout.flush()
    os._exit(status)  # unloading torch takes seconds, for which others wait


def _launch(config: WorkerConfig) -> None:
    from accelerate.commands.launch import launch_command, launch_command_parser

    each = msgspec.json.encode(replace(config, launch=())).decode()
    launch_command(launch_command_parser().parse_args([*config.launch, "-m", __package__, each]))


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=WorkerConfig))
