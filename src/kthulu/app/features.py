"""Which tools and features a session has, and in what order."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from importlib import import_module

from kthulu.core.questions import Questions
from kthulu.core.session import Session
from kthulu.core.toolbox import Toolbox
from kthulu.protocol.extension import Command, Extension
from kthulu.protocol.tool import Tool
from kthulu.services import Services
from kthulu.store.log import Log

# Each module has `create(services)`, which returns its tools, commands and extensions. Hooks run
# in this order, and the model sees the tools in this order.
FEATURES = (
    "kthulu.tools.files",
    "kthulu.tools.find",
    "kthulu.tools.shell",
    "kthulu.features.role_limits",
    "kthulu.features.caller_extensions",
    "kthulu.features.secrets",
    "kthulu.features.environment",
    "kthulu.features.budgets",
    "kthulu.features.loops",
    "kthulu.features.compaction",  # after those two: a turn that is stopped is not compacted
    "kthulu.features.refused_images",
    "kthulu.features.plugins",
    "kthulu.features.hooks",
    "kthulu.features.instructions",
    "kthulu.features.memory",
    "kthulu.features.skills",
    "kthulu.features.agents",
    "kthulu.features.plan_mode",
    "kthulu.features.verification.commit_gate",
    "kthulu.features.planner.checks",
    "kthulu.features.hooks.permission_request",
    "kthulu.features.unapproved_edits",  # before all that ask for approval
    "kthulu.features.folders",  # it asks in place of permissions
    "kthulu.features.permissions",
    "kthulu.features.sandbox_approvals",
    "kthulu.features.network",
    "kthulu.features.checkpoints",  # after all that may refuse a call
    "kthulu.features.attachments",
    "kthulu.features.export",
    "kthulu.features.jobs",
    "kthulu.features.agent_steps",
    "kthulu.features.code_search",
    "kthulu.features.lsp",
    "kthulu.tools.locate",
    "kthulu.tools.git",
    "kthulu.tools.web",
    "kthulu.tools.mcp",
    "kthulu.features.feedback",
    "kthulu.features.push",
    "kthulu.app.model_command",
    "kthulu.features.nudge",
    "kthulu.features.routing",  # before all that ask which model it is
    "kthulu.features.planner",
    "kthulu.features.todo",
    "kthulu.features.ask",
    "kthulu.guided",  # before verification, which runs the checks if the task is to fix them
    "kthulu.features.verification",
    "kthulu.guided.narrowing",  # after verification, which shows what fails
    "kthulu.features.reasoning",
    "kthulu.features.form_fallback",  # after all that ask for a form
)
_CREATED_LAST = ("kthulu.features.plugins", "kthulu.features.skills")
"""A plugin may not take a built-in name, nor a skill any other command's."""
MODULES = {name: import_module(name) for name in FEATURES}


def create_features(services: Services) -> None:
    """Fills in the extensions, tools and commands of `services`. It starts no process."""
    created: dict[str, list[Extension | Tool | Command]] = {}
    for name in (*(each for each in FEATURES if each not in _CREATED_LAST), *_CREATED_LAST):
        created[name] = MODULES[name].create(services)
        _add(services, created[name])
    services.extensions, services.tools, services.commands = [], [], []
    for name in FEATURES:
        _add(services, created[name])


def _add(services: Services, parts: list[Extension | Tool | Command]) -> None:
    for part in parts:
        if isinstance(part, Extension):
            services.extensions.append(part)
            services.tools += part.tools()
            services.commands += part.commands()
        elif isinstance(part, Command):
            services.commands.append(part)
        else:
            services.tools.append(part)


def new_session(
    id: str,
    services: Services,
    log: Log,
    questions: Questions,
    stack: AsyncExitStack,
    last: Sequence[Extension],
) -> Session:
    """Returns the session with every feature attached. `stack` closes them in reverse order."""
    create_features(services)
    services.extensions += last
    for extension in services.extensions:
        stack.push_async_callback(extension.close)
    services.session = Session(
        id,
        log=log,
        connect=services.models,
        toolbox=Toolbox(services.tools, services.settings.tool_listing),
        extensions=services.extensions,
        commands=services.commands,
        questions=questions,
        spill=services.workspace.spill,
        mask=services.workspace.guard.masker,
    )
    return services.session
