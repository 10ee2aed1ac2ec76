"""Starts the solver for a small model's task."""

import time
from collections.abc import Callable

from kthulu.config.settings import Settings
from kthulu.guided.task import Task
from kthulu.protocol.events import Event
from kthulu.protocol.extension import Context
from kthulu.protocol.trial import Trials
from kthulu.services import Services
from kthulu.solver.candidates import Send
from kthulu.solver.project import Project
from kthulu.solver.solve import Solver

DEFAULT_SECONDS = 120
"""How long the search may take when the user has set no time budget."""
BUDGET_SHARE = 0.8
"""The rest of the user's time budget is left for the edit and the final checks."""


def solver_for(
    task: Task,
    project: Project,
    trials: Trials | None,
    send: Send,
    emit: Callable[[Event], object],
    context: Context,
    services: Services | None,
) -> Solver:
    settings = services.current_settings() if services else Settings()
    budget = settings.budget.seconds
    deadline = task.started + budget * BUDGET_SHARE if budget else time.time() + DEFAULT_SECONDS
    slots = settings.agents.parallel or context.state.profile.slots
    return Solver(task, task.failures, project, trials, send, emit, deadline, slots)
