"""Formats the boss's status for the terminal."""

from collections.abc import Sequence

from kthulu.boss.wire import LeaseStatus, ModelStatus, Status, format_mib
from kthulu.protocol.text import one_line


def format_status(status: Status, url: str) -> str:
    devices = [
        (
            each.id,
            *map(format_mib, (each.total_mib, each.leased_mib, each.strangers_mib, each.free_mib)),
            each.name,
        )
        for each in status.devices
    ]
    queue = [
        (f"{place}. {row[0]}", *row[1:]) for place, row in enumerate(map(_lease, status.queue), 1)
    ]
    sessions = [
        (each.session, each.priority, "working" if each.working else "idle", each.model)
        for each in status.sessions
    ]
    columns = ("Memory", "Priority", "State", "For")
    parts = [
        f"The boss is at {url} (process {status.pid}).",
        _table(("Device", "Total", "Leased", "Others", "Free", ""), devices),
        _table(("Lease", *columns), [*map(_lease, status.leases)]) or "No lease is held.",
        _table(("Queue", *columns), queue),
        *map(_model, status.models),
        _table(("Session", "Priority", "State", "Model"), sessions),
    ]
    return "\n\n".join(filter(None, parts))


def active_users(status: Status) -> list[str]:
    """Return the jobs and busy models that stopping the boss would interrupt."""
    jobs = (each for each in (*status.leases, *status.queue) if each.kind == "job")
    busy = (each for each in status.models if each.requests or each.state == "working")
    return [one_line(name, 60) for name in (*(j.holder for j in jobs), *(m.name for m in busy))]


def _lease(lease: LeaseStatus) -> tuple[str, ...]:
    memory = ", ".join(f"{format_mib(mib)} {device}" for device, mib in lease.memory_mib.items())
    holder = lease.holder.rpartition("/")[2] if lease.kind == "model" else lease.holder
    return one_line(holder, 34), memory, lease.priority, lease.state, _duration(lease.seconds)


def _model(model: ModelStatus) -> str:
    state: str = model.state
    if model.requests:
        state += f", {model.requests} request{'s' * (model.requests > 1)}"
    elif state == "idle":
        state += f" for {_duration(model.idle_seconds)}"
    slots = f", {model.slots} slots" * (model.slots > 1)
    process = f", process {model.pid}" * bool(model.pid)
    rows = {
        "Model": model.name,
        "State": state + f"; restarts: {model.restarts}" * bool(model.restarts),
        "Window": f"{model.window:,} tokens{slots}" if model.window else "",
        "Uses": ", ".join(f"{format_mib(mib)} {at}" for at, mib in model.measured_mib.items()),
        "Runs on": model.where + process,
        "Log": model.log,
    }
    return "\n".join(f"{label:<9}{value}" for label, value in rows.items() if value)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (head, *rows))
    return "\n".join(lines) if rows else ""


def _duration(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds // 60} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
