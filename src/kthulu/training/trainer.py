"""Turns examples into a registered adapter, resuming a matching run if there is one."""

import os
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kthulu.boss import local, rpc
from kthulu.boss.library import deployed
from kthulu.boss.library.obtain import Library
from kthulu.boss.wire import Status, format_mib
from kthulu.config.home import home, private_folder, write_private
from kthulu.config.settings import Settings
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Emit, Notice, Progress
from kthulu.runtime import locks
from kthulu.runtime.folders import remove_tree
from kthulu.training import architectures, base, dataset, gate, lora, memory, registry, runs
from kthulu.training.dataset import Encoded, Examples
from kthulu.training.runs import AdapterBase, Data, Recipe, StoredRun
from kthulu.training.supervisor import Supervisor, launch_arguments
from kthulu.training.tokens import Tokens


class TooFewExamplesError(KthuluError):
    """There are not enough examples to train on yet."""


class Trainer:
    """Trains adapters. The caller must hold the lock of `kthulu train`."""

    def __init__(self, settings: Settings, library: Library, emit: Emit) -> None:
        self._settings, self._training, self._library = settings, settings.training, library
        self._emit = emit
        launch_arguments(self._training)
        self._recipe = msgspec.convert(self._training, Recipe, from_attributes=True)

    async def base(self) -> AdapterBase:
        return await base.served(self._settings, self._library)

    def matching_runs(self, model: AdapterBase) -> list[StoredRun]:
        """Returns the runs with this base and these settings, the latest first."""
        own = model.fingerprint, self._recipe
        return [run for run in StoredRun.stored() if (run.base.fingerprint, run.recipe) == own]

    async def run_for(self, files: Sequence[Path], name: str | None, fresh: bool) -> StoredRun:
        """Returns the run that the same command made earlier, or else begins one."""
        known, taken = registry.load(), name is not None and StoredRun.exists(name)
        if name and fresh and name in known.needed:
            raise UsageError(f"{name} is deployed, or a rollback needs it. Give another --name.")
        model = await self.base()
        self._emit(Progress("Collecting the examples"))
        examples = dataset.gather(self._settings, files)
        for run in () if fresh else self.matching_runs(model):
            # New sessions are no reason to throw away hours of training.
            resumable = run.state in ("waiting", "training") and run.data.source == examples.source
            if name in (None, run.name) and (resumable or run.data.digest == examples.digest):
                return replace(run, base=model)
        if name and not fresh and (taken or name in known.adapters):
            raise UsageError(
                f"The run {name} has another model, data or settings. "
                "Give another --name, or replace it with --fresh."
            )
        return await self._begin(name or _unused_name(known), model, examples)

    async def finish(self, run: StoredRun) -> registry.Adapter:
        known = registry.load().adapters.get(run.name)
        if known and not deployed.problem(known.name, known.sha256):
            if run.state != "trained":
                replace(run, state="trained", detail="").save()
            return known
        async with locks.holding(run.folder / "run.lock", lambda: None):
            try:
                if not (run.folder / runs.FINISHED).exists():
                    lines = (run.folder / "training.jsonl").read_bytes().splitlines()
                    sequences = [msgspec.json.decode(line, type=Tokens) for line in lines]
                    plan = await self._plan_memory(Path(run.weights), sequences)
                    self._emit(Notice(_describe(run, plan)))
                    await Supervisor(run, self._training, plan, self._emit).finish()
                adapter = self._register(run)
            except KthuluError as error:
                replace(run, state="failed", detail=str(error)).save()
                raise
            replace(run, state="trained", detail="").save()
        self._prune_runs(run.name)
        return adapter

    async def _begin(self, name: str, model: AdapterBase, examples: Examples) -> StoredRun:
        self._require(len(examples.all), examples.dropped)
        tasks = len(gate.held_out(self._settings))
        encoded: Encoded | None = None
        modules: tuple[str, ...] = ()

        async def validate(folder: Path) -> None:
            nonlocal encoded, modules
            shape = base.architecture(model, folder)
            modules = lora.mappable(shape.modules(self._training.modules), Path(model.file))
            if not modules:
                raise UsageError(f"{model.name} has no tensor to adapt. Name another build of it.")
            most = min(self._training.max_tokens, shape.max_position_embeddings)
            encoded = dataset.encode(examples.all, base.encoder(Path(model.file), folder), most)
            self._require(len(encoded.training), encoded.dropped)
            await self._plan_memory(folder, encoded.training)

        weights = await base.weights(model, self._training.weights, self._library, validate)
        assert encoded is not None
        for why, count in encoded.dropped.items():
            self._emit(Notice(f"Dropped {count:,} {why}.", "warning"))
        data = Data(
            source=examples.source,
            digest=examples.digest,
            examples=len(examples.all),
            training=len(encoded.training),
            held_back=len(encoded.held_back),
            tokens=sum(len(each.labels) for each in encoded.training),
            dropped=examples.dropped | encoded.dropped,
            held_out_tasks=tasks,
        )
        run = StoredRun(
            name=name,
            started=time.time(),
            base=model,
            recipe=self._recipe,
            weights=str(weights),
            modules=modules,
            data=data,
        )
        _delete_run(name)
        lines = msgspec.json.Encoder().encode_lines
        write_private(run.folder / "training.jsonl", lines(encoded.training))
        write_private(run.folder / "held_back.jsonl", lines(encoded.held_back))
        write_private(run.folder / "tasks.json", msgspec.json.encode(encoded.tasks))
        run.save()
        return run

    def _require(self, count: int, dropped: dict[str, int]) -> None:
        if count < self._training.min_examples:
            why = "".join(f" Dropped: {n:,} {text}." for text, n in list(dropped.items())[:3])
            raise TooFewExamplesError(
                f"There are {count} examples to train on, and training.min_examples is "
                f"{self._training.min_examples}.{why} `kthulu train practice` makes more."
            )

    async def _plan_memory(self, weights: Path, sequences: Sequence[Tokens]) -> memory.MemoryPlan:
        answer = await rpc.call(rpc.endpoint(await local.started()), "GET", "status")
        return memory.plan(
            architectures.read(weights),
            self._training,
            msgspec.convert(answer, Status).devices,
            lengths=[each.lengths for each in sequences],
            can_use_gpu=not version("torch").endswith("+cpu"),
        )

    def _register(self, run: StoredRun) -> registry.Adapter:
        step, file = runs.curve(run.folder).best, deployed.file_of(run.name)
        source = runs.checkpoint(run.folder, step)
        if step not in runs.checkpoints(run.folder):
            raise KthuluError(f"{source} is gone. Train again with --fresh.")
        partial = private_folder(file.parent) / ".adapter.gguf"
        lora.to_gguf(source, architectures.read(Path(run.weights)), partial)
        for name in (lora.WEIGHTS, lora.CONFIG):
            write_private(file.with_name(name), (source / name).read_bytes())
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.replace(file)
        adapter = registry.Adapter(
            name=run.name,
            made=time.time(),
            base=run.base,
            recipe=run.recipe,
            data=run.data,
            step=step,
            sha256=deployed.checksum(file),
        )
        with registry.changing() as known:
            if (before := known.adapters.get(run.name)) and before.sha256 == adapter.sha256:
                return before  # its file was lost, and is back
            known.adapters[run.name] = adapter
            known.note("trained", run.name)
        return adapter

    def _prune_runs(self, latest: str) -> None:
        needed = {latest, *registry.load().needed}
        for run in StoredRun.stored()[self._training.keep_runs :]:
            if run.name not in needed:
                _delete_run(run.name)


def _describe(run: StoredRun, plan: memory.MemoryPlan) -> str:
    data, where = run.data, " and ".join(plan.devices) or "a GPU"
    return (
        f"Training {run.name} for {run.base.name} on {data.training:,} examples "
        f"({data.tokens:,} tokens; {data.held_back} more held back), "
        f"with {format_mib(plan.mib)} on {where}."
    )


def _unused_name(known: registry.Registry) -> str:
    day = time.strftime("%Y%m%d")
    used = {*known.adapters, *(each.adapter for each in known.history)}
    names = (f"{day}-{number}" for number in range(1, 1 << 30))
    return next(name for name in names if name not in used and not StoredRun.exists(name))


def _delete_run(name: str) -> None:
    """Deletes everything of a run except its lines in the history."""
    with registry.changing() as known:
        known.adapters.pop(name, None)
    patterns = (f"gate-{name}-{suite}-{'?' * 10}" for suite in ("held-out", "general"))
    judged = (folder for pattern in patterns for folder in (home() / "evals").glob(pattern))
    for folder in (StoredRun.folder_of(name), deployed.file_of(name).parent, *judged):
        remove_tree(folder)
