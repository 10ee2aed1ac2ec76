"""Runs TRL's trainer, adding complete checkpoints and a way to stop."""

import json
import math
import os
import resource
import shutil
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import PreTrainedTokenizerFast, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from kthulu.protocol.errors import KthuluError
from kthulu.training import runs
from kthulu.training.runs import CurveEntry, StoredRun, WorkerConfig
from kthulu.training.worker import model as models

EVALUATIONS = 4
"""The held-back loss is measured this often during a run, and once before it."""


class _StoppedError(Exception):
    pass


class _Trainer(SFTTrainer):  # type: ignore[misc]
    """Treats a batch as one step's sequences, split into as many passes as they need."""

    def __init__(self, run: StoredRun, config: WorkerConfig, **options: Any) -> None:
        self._rows = partial(models.rows, max_tokens=config.row)
        super().__init__(data_collator=lambda batch: {"rows": self._rows(batch)}, **options)
        self.remove_callback(PrinterCallback)
        self.processing_class = None  # else each checkpoint gets a copy of the tokenizer
        self._config, self._folder = config, run.folder
        self._writes = self.args.local_process_index == 0  # one process on each machine
        self._held_back = _sequences(run.folder / "held_back.jsonl")
        self._saved_at, self._loss = time.monotonic(), 0.0
        hooks = TrainerCallback()
        hooks.on_train_begin, hooks.on_step_end = self._on_train_begin, self._on_step_end
        self.add_callback(hooks)

    def fit(self) -> None:
        # Machines that were killed apart may differ in what they have.
        steps, step = [0, *runs.checkpoints(self._folder)], math.inf
        while step != (step := self._min(max(each for each in steps if each <= step))):
            pass
        try:
            if step < self.args.max_steps:
                self.train(str(runs.checkpoint(self._folder, int(step))) if step else None)
        except _StoppedError:
            self._save_complete()
        else:
            if self._writes:
                (self._folder / runs.FINISHED).touch()
        self.accelerator.wait_for_everyone()

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        rows, total = inputs["rows"], 0
        answers = self._sum(sum(row["answers"].numel() for row in rows))
        for row in rows:
            self._stop_if_asked()
            with nullcontext() if row is rows[-1] else self.accelerator.no_sync(model):
                # The processes' gradients are averaged.
                total += super().training_step(model, row, answers / self.args.world_size)
        self._loss = self._sum(float(total)) / self.args.world_size
        if not math.isfinite(self._loss):
            raise KthuluError("The loss is no longer a number. Lower training.learning_rate")
        return total

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Any = 1) -> Any:
        return -model(**inputs, fused_lm_head=True).log_probs.sum() / num_items_in_batch

    def _on_train_begin(self, *_: Any, **__: Any) -> None:
        self._record(CurveEntry(self.state.global_step, steps=self.state.max_steps))
        self._prune_checkpoints()
        if not self.state.global_step:
            self._measure_held_back()

    def _on_step_end(self, *_: Any, **__: Any) -> None:
        step, steps = self.state.global_step, self.state.max_steps
        self._record(CurveEntry(step, loss=self._loss))
        evaluate = step * EVALUATIONS // steps > (step - 1) * EVALUATIONS // steps
        overdue = time.monotonic() - self._saved_at > self._config.checkpoint_seconds
        if evaluate:
            self._measure_held_back()
        if self._sum(evaluate or overdue):
            self._save_complete()
        if step < steps and self._sum((self._folder / runs.STOP).exists()):
            raise _StoppedError

    def _stop_if_asked(self) -> None:
        """Stops within a step if this is the only process; several must agree at its end."""
        if self.args.world_size == 1 and (self._folder / runs.STOP).exists():
            raise _StoppedError

    def _measure_held_back(self) -> None:
        if not self._held_back:
            return
        self.model.eval()
        loss, count = 0.0, 0
        own = self._held_back[self.args.process_index :: self.args.world_size]
        with torch.no_grad(), self.accelerator.autocast():
            for row in self._rows(own):
                if self.state.global_step < self.state.max_steps:
                    self._stop_if_asked()
                loss += float(self.compute_loss(self.model, self._prepare_inputs(row)))
                count += row["answers"].numel()
        mean = self._sum(loss) / self._sum(count)
        self._record(CurveEntry(self.state.global_step, held_back=mean))

    def _save_complete(self) -> None:
        step = self.state.global_step
        if not step or self._min(step in runs.checkpoints(self._folder)):
            return
        self._save_checkpoint(self.model, None)
        self.accelerator.wait_for_everyone()
        if self._writes:
            folder = runs.checkpoint(self._folder, step)
            for path in folder.iterdir():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            self._record(CurveEntry(step, saved=True))
            (folder / runs.COMPLETE).touch()
            self._prune_checkpoints()
        self.accelerator.wait_for_everyone()
        self._saved_at = time.monotonic()

    def _prune_checkpoints(self) -> None:
        if not self._writes:
            return
        whole = [at for at in runs.checkpoints(self._folder) if at <= self.state.global_step]
        steps = (*whole[-self._config.keep_checkpoints :], runs.curve(self._folder).best)
        kept = {runs.checkpoint(self._folder, step) for step in steps}
        for folder in set(self._folder.glob("checkpoints/checkpoint-*")) - kept:
            (folder / runs.COMPLETE).unlink(missing_ok=True)
            shutil.rmtree(folder)

    def _record(self, entry: CurveEntry) -> None:
        if self._writes:
            with (self._folder / "curve.jsonl").open("ab") as file:
                # A kill may have left half a line.
                file.write(b"\n" * bool(entry.steps) + msgspec.json.encode(entry) + b"\n")

    def _sum(self, own: float) -> float:
        return float(self._gathered(own).sum())

    def _min(self, own: float) -> float:
        return float(self._gathered(own).min())

    def _gathered(self, own: float) -> Any:
        return self.accelerator.gather(torch.tensor([float(own)], device=self.args.device))


def fit(config: WorkerConfig) -> None:
    run, kind = StoredRun.load(config.run), models.dtype_for(config)
    recipe, sequences = run.recipe, _sequences(run.folder / "training.jsonl")
    processes = int(os.environ.get("WORLD_SIZE", 1))
    batch = math.ceil(recipe.batch / processes)
    steps = math.ceil(recipe.epochs * math.ceil(len(sequences) / (batch * processes)))
    steps = min(steps, recipe.max_steps or steps)
    arguments = SFTConfig(
        output_dir=str(run.folder / "checkpoints"),
        per_device_train_batch_size=batch,
        max_steps=steps,
        learning_rate=recipe.learning_rate,
        warmup_steps=steps // 20,
        seed=recipe.seed,
        data_seed=recipe.seed,
        use_cpu=not config.devices,
        bf16=kind == torch.bfloat16,
        fp16=kind == torch.float16,
        activation_checkpointing=config.recompute,
        router_aux_loss_coef=0,
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        ddp_broadcast_buffers=False,
        save_on_each_node=True,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    adapter = LoraConfig(
        r=recipe.rank,
        lora_alpha=recipe.alpha,
        target_modules=list(run.modules),
        task_type="CAUSAL_LM",
    )
    _Trainer(
        run,
        config,
        model=models.load(run, config, arguments.device),
        args=arguments,
        train_dataset=Dataset.from_list(sequences),
        processing_class=PreTrainedTokenizerFast(tokenizer_file=f"{run.weights}/tokenizer.json"),
        peft_config=adapter,
    ).fit()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (10 * (sys.platform == "linux"))
    on_gpus = sum(torch.cuda.max_memory_reserved(each) for each in range(torch.cuda.device_count()))
    print(f"Peak memory: {(on_gpus or peak) >> 20} MiB")


def _sequences(path: Path) -> list[dict[str, list[int]]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]
