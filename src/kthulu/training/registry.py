"""Records every adapter with its base, data, settings and scores, and what is deployed."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from kthulu.boss.library import deployed
from kthulu.boss.library.deployed import Deployed, Deployments
from kthulu.config.home import private_folder, write_private
from kthulu.evaluation.storage import read_versioned
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.runtime import locks
from kthulu.training.runs import AdapterBase, Data, Recipe
from kthulu.training.verdict import GateVerdict

Action = Literal["trained", "passed", "refused", "deployed", "rolled back"]
_MAX_HISTORY = 2000


class Adapter(Struct, kw_only=True):
    name: str
    made: float
    base: AdapterBase
    recipe: Recipe
    data: Data
    step: int
    """The adapter is the checkpoint of this step."""
    sha256: str
    verdict: GateVerdict | None = None

    @property
    def file(self) -> Path:
        return deployed.file_of(self.name)

    def require_intact(self) -> None:
        if wrong := deployed.problem(self.name, self.sha256):
            raise KthuluError(f"{wrong} Train another with `kthulu train run --fresh`.")


class Change(Struct, frozen=True):
    at: float
    action: Action
    adapter: str
    base: str
    note: str


class Registry(Deployments, kw_only=True):
    adapters: dict[str, Adapter] = field(default_factory=dict)
    """Adapters are kept oldest first, as is the history."""
    history: list[Change] = field(default_factory=list)

    def find(self, name: str | None) -> Adapter:
        """Returns the named adapter, or by default the latest."""
        if not self.adapters:
            raise UsageError("No adapter has been trained yet. `kthulu train run` makes one.")
        if (found := self.adapters.get(name or next(reversed(self.adapters)))) is None:
            raise UsageError(f"There is no adapter {name!r}. `kthulu train status` names them.")
        return found

    def current(self, base: AdapterBase) -> str:
        stack = self.deployed.get(base.fingerprint)
        return stack[-1].adapter if stack else ""

    def base_of(self, adapter: str) -> str:
        return self.adapters[adapter].base.name if adapter in self.adapters else "unknown"

    @property
    def needed(self) -> set[str]:
        """Returns the deployed adapters, and those that a rollback can return to."""
        return {each.adapter for stack in self.deployed.values() for each in stack}

    def note(self, action: Action, adapter: str, note: str = "") -> None:
        self.history.append(Change(time.time(), action, adapter, self.base_of(adapter), note))
        del self.history[:-_MAX_HISTORY]


def load() -> Registry:
    if not os.path.lexists(path := deployed.registry_file()):
        return Registry()
    cure = f"Put {path.name}.old in its place, or remove it."
    return read_versioned(path, Registry, cure)


@contextmanager
def changing() -> Iterator[Registry]:
    """Yields the locked registry, and writes it atomically if the block succeeds."""
    path = deployed.registry_file()
    with locks.exclusive(private_folder(path.parent) / "registry.lock"):
        registry = load()
        before = msgspec.json.encode(registry)
        yield registry
        if (after := msgspec.json.encode(registry)) != before:
            for file, data in ((path.with_name(f"{path.name}.old"), before), (path, after)):
                write_private(file, msgspec.json.format(data), durable=True)


def deploy(name: str) -> None:
    with changing() as registry:
        adapter = registry.find(name)
        if not adapter.verdict or not adapter.verdict.passed:
            raise KthuluError(f"{name} has not passed the gate. Run `kthulu train deploy {name}`.")
        if adapter.verdict.against != registry.current(adapter.base):
            raise KthuluError("What is deployed changed during the comparison. Run this again.")
        adapter.require_intact()
        stack = registry.deployed.setdefault(adapter.base.fingerprint, [])
        stack.append(Deployed(name, adapter.sha256, time.time()))
        registry.note("deployed", name)


def roll_back(model: str | None) -> str:
    """Takes back a model's latest deployment, or the latest of all, and describes that."""
    with changing() as registry:
        stacks = {
            key: stack
            for key, stack in registry.deployed.items()
            if stack and (model or "").lower() in registry.base_of(stack[-1].adapter).lower()
        }
        if not stacks:
            raise UsageError(
                f"No adapter is deployed{f' for {model}' if model else ''}, so there is nothing "
                "to take back. `kthulu train status` shows the history."
            )
        key = max(stacks, key=lambda key: stacks[key][-1].since)
        name = stacks[key].pop().adapter
        now = f"with {stacks[key][-1].adapter}" if stacks[key] else "without an adapter"
        if not stacks[key]:
            del registry.deployed[key]
        registry.note("rolled back", name, f"The model runs {now}.")
        return f"Rolled back {name}. New sessions run {registry.base_of(name)} {now}."
