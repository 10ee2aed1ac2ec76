"""Every setting, with its type and default. `docs/reference/settings.md` says what each does."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, field, structs

from kthulu.config.agents import AgentSettings
from kthulu.config.boss import BossSettings
from kthulu.config.checkpoints import CheckpointSettings
from kthulu.config.code_search import MapSettings, SearchSettings
from kthulu.config.engine import EngineSettings
from kthulu.config.hooks import HookSettings, PluginSettings
from kthulu.config.kinds import Count, Fraction, Seconds, Section, Whole, Window
from kthulu.config.knowledge import InstructionSettings, MemorySettings, SkillSettings
from kthulu.config.long_tasks import BudgetSettings, ContextSettings
from kthulu.config.lsp import LspSettings
from kthulu.config.mcp import McpSettings
from kthulu.config.safety import PermissionSettings, SandboxSettings
from kthulu.config.service import ServiceSettings
from kthulu.config.solving import SolveSettings, VerifySettings
from kthulu.config.terminal import TerminalSettings
from kthulu.config.training import TrainingSettings
from kthulu.config.voice import VoiceSettings
from kthulu.config.web import BrowserSettings
from kthulu.protocol.messages import Mode
from kthulu.protocol.model import Driver, Reasoning


class ModelSettings(Section, frozen=True):
    """`[models."PATTERN"]`. What is left unset comes from the server or the model's maker."""

    temperature: Annotated[float, Meta(ge=0, le=5)] | None = None
    top_p: Fraction | None = None
    top_k: Whole | None = None
    min_p: Fraction | None = None
    repeat_penalty: Annotated[float, Meta(gt=0, le=5)] | None = None
    presence_penalty: Annotated[float, Meta(ge=-2, le=2)] | None = None
    max_output_tokens: Count | None = None
    reasoning: Reasoning | None = None
    context_window: Window | None = None
    driver: Driver | None = None
    vision: bool | None = None
    api_key: str | None = None


class ServerSettings(Section, frozen=True):
    discover: tuple[str, ...] = (
        "http://127.0.0.1:8080",
        "http://127.0.0.1:9931",
        "http://127.0.0.1:11434",
        "http://127.0.0.1:8000",
        "http://127.0.0.1:1234",
    )
    connect_seconds: Seconds = 3
    first_token_seconds: Seconds = 3600
    stall_seconds: Seconds = 900
    loading_seconds: Seconds = 600
    retries: Whole = 3


class Settings(Section, frozen=True):
    version: Literal[1] = 1
    model: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    context_window: Window | None = None
    mode: Mode | None = None
    max_turns: Count | None = None
    tool_listing: Literal["auto", "core", "full"] = "auto"
    add_dirs: tuple[str, ...] = ()
    models: dict[str, ModelSettings] = field(default_factory=dict)
    server: ServerSettings = ServerSettings()
    engine: EngineSettings = EngineSettings()
    sandbox: SandboxSettings = SandboxSettings()
    permissions: PermissionSettings = PermissionSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()
    context: ContextSettings = ContextSettings()
    budget: BudgetSettings = BudgetSettings()
    terminal: TerminalSettings = TerminalSettings()
    map: MapSettings = MapSettings()
    search: SearchSettings = SearchSettings()
    lsp: LspSettings = LspSettings()
    browser: BrowserSettings = BrowserSettings()
    mcp: McpSettings = McpSettings()
    verify: VerifySettings = VerifySettings()
    solve: SolveSettings = SolveSettings()
    instructions: InstructionSettings = InstructionSettings()
    memory: MemorySettings = MemorySettings()
    skills: SkillSettings = SkillSettings()
    hooks: HookSettings = HookSettings()
    plugins: PluginSettings = PluginSettings()
    agents: AgentSettings = AgentSettings()
    boss: BossSettings = BossSettings()
    service: ServiceSettings = ServiceSettings()
    training: TrainingSettings = TrainingSettings()
    voice: VoiceSettings = VoiceSettings()

    def for_model(self, name: str) -> ModelSettings:
        """Every `[models]` table whose pattern is found in the name; longer patterns win."""
        chosen: dict[str, object] = {}
        for pattern in sorted(self.models, key=len):
            if fnmatchcase(name.lower(), f"*{pattern.lower()}*"):
                values = structs.asdict(self.models[pattern])
                chosen |= {key: value for key, value in values.items() if value is not None}
        for key in ("context_window", "api_key"):
            if getattr(self, key) is not None:
                chosen[key] = getattr(self, key)
        return structs.replace(ModelSettings(), **chosen)


SAFE_WHEN_UNTRUSTED = (
    *("version", "context_window", "mode", "max_turns", "tool_listing", "models"),
    *("context", "budget"),
)
"""What a repository may set before the user trusts it: nothing that runs, reaches or sends."""
