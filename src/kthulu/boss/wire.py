"""What the boss and its clients send each other."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from kthulu.config.settings import EngineSettings, Priority, Window
from kthulu.config.sizes import MAX_MIB
from kthulu.models.discovery import ServedModel
from kthulu.protocol.model import ServerKind
from kthulu.protocol.text import size

SESSION_TTL = 30
TURN_HEADER = "Kthulu-Turn"
"""The value is `working` or `idle`. A client that sends it gets frames about any wait."""
Mib = Annotated[int, Meta(ge=1, le=MAX_MIB)]
Wait = Annotated[float, Meta(ge=0, le=1e9)]
Text = Annotated[str, Meta(max_length=4096)]
Pids = Annotated[list[Annotated[int, Meta(ge=2, lt=1 << 31)]], Meta(max_length=4096)]


def format_mib(mib: int) -> str:
    return f"{mib} MiB" if mib < 1024 else size(mib << 20)


def lease_variable(lease_id: str) -> str:
    """Return the name of the variable that every process of a job inherits."""
    return f"KTHULU_LEASE_{lease_id}"


class LeaseRequest(Struct, kw_only=True):
    memory_mib: Mib
    priority: Priority = "normal"
    ttl_s: Annotated[float, Meta(gt=0, le=1e9)] = 60
    wait_s: Wait = 0
    holder: Text = ""
    devices: list[Text] = field(default_factory=list)
    stream: bool = False
    pids: Pids = field(default_factory=list)
    """The processes count only with the owner's key, as in a Renewal."""


class Renewal(Struct, kw_only=True):
    wait_s: Wait = 0
    """The response is held back this long, unless the lease is preempted."""
    pids: Pids = field(default_factory=list)


class Granted(Struct, kw_only=True):
    id: str
    memory_mib: int
    devices: list[str]
    priority: Priority
    ttl_s: float
    environment: dict[str, str]
    preempted_for: str | None = None
    grace_s: float | None = None
    """This much of the grace period is left."""


class Join(Struct, frozen=True, kw_only=True):
    """A session's request for a model."""

    model: Text
    session: Text = ""
    parent: Text = ""
    priority: Priority = "normal"
    window: Window | None = None
    # The rest needs the owner's key.
    path: Text = ""
    adapter: Text = ""
    memory_mib: Mib | None = None
    engine: EngineSettings | None = None


class Joined(Struct, kw_only=True):
    id: str
    key: str
    """The key allows chat with this model while the session lasts, and nothing else."""
    served: ServedModel
    base: str
    """This is the underlying model, which differs where the name is an alias."""
    kind: ServerKind
    warnings: list[str]


class Heartbeat(Struct, kw_only=True):
    working: bool = False


class DeviceStatus(Struct, kw_only=True):
    id: str
    name: str
    total_mib: int
    leased_mib: int
    strangers_mib: int
    free_mib: int


class LeaseStatus(Struct, kw_only=True):
    id: str
    holder: str
    kind: Literal["model", "job"]
    priority: Priority
    memory_mib: dict[str, int]
    state: Literal["waiting", "held", "idle", "leaving"]
    seconds: int


class ModelStatus(Struct, kw_only=True):
    name: str
    state: Literal["waiting", "loading", "working", "idle", "leaving"] = "idle"
    requests: int = 0
    idle_seconds: int = 0
    window: int | None
    slots: int
    where: str
    """This is the engine's program, or the upstream's address."""
    path: str = ""
    pid: int | None = None
    restarts: int = 0
    measured_mib: dict[str, int] = field(default_factory=dict)
    log: str = ""


class SessionStatus(Struct, kw_only=True):
    session: str
    model: str
    priority: Priority
    working: bool


class Status(Struct, kw_only=True):
    version: str
    pid: int
    devices: list[DeviceStatus]
    leases: list[LeaseStatus]
    queue: list[LeaseStatus]
    models: list[ModelStatus]
    sessions: list[SessionStatus]
