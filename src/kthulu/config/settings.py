"""Declares every setting with its type and default, one class for each table of config.toml."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field, structs

from kthulu.protocol.messages import Mode
from kthulu.protocol.model import Driver, Reasoning

Count = Annotated[int, Meta(ge=1, le=1 << 31)]
Whole = Annotated[int, Meta(ge=0, le=1 << 31)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Window = Annotated[int, Meta(ge=1024, le=1 << 26)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Access = Literal["off", "sandbox", "network", "all"]
Share = Annotated[float, Meta(gt=0, le=0.4)]
"""A share is a fraction of the context window."""
Priority = Literal["urgent", "high", "normal", "low", "batch"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
Grade = Annotated[float, Meta(ge=1, le=5)]


class Section(Struct, frozen=True, kw_only=True):
    """Each table of config.toml is an immutable subclass of this."""


class ModelSettings(Section, frozen=True):
    """Overrides, for `[models."PATTERN"]`, what the server or the model's maker specifies."""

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


class EngineSettings(Section, frozen=True):
    program: str = "auto"
    idle_minutes: Seconds = 15
    threads: Count | None = None
    gpu_layers: Whole | None = None
    cpu_moe: bool = False
    speculation: Literal["on", "off", "short", "long", "mtp"] = "on"
    micro_batch: Annotated[int, Meta(ge=32, le=16_384)] | None = None
    flash_attention: bool | None = None
    slots: Annotated[int, Meta(ge=1, le=256)] | None = None
    cache_type: Literal["f16", "q8_0", "q4_0"] = "f16"
    saved_cache_mib: Whole = 16_384
    projector: bool = True


class SandboxSettings(Section, frozen=True):
    network: bool = False
    siblings: bool = True
    """From a subfolder, the rest of the repository may be read and, after a question, changed."""
    ports: tuple[Port, ...] = ()
    """Commands may reach these loopback ports, such as a database's."""
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    """These paths stay visible although they would be hidden, such as a socket in /tmp."""
    hidden: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    """These variables are passed on although they may be secret; `*` is a wildcard."""
    unmasked: tuple[str, ...] = ()
    """The model may see the values of these names in `.env` files; `*` is a wildcard."""


class PermissionSettings(Section, frozen=True):
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()


class CheckpointSettings(Section, frozen=True):
    enabled: bool = True
    turns: Count = 100
    days: Count = 30
    largest_file_mib: Count = 1024
    most_new_mib: Count = 2048
    most_files: Count = 300_000


class ContextSettings(Section, frozen=True):
    compact_at: Annotated[float, Meta(ge=0.3, le=0.95)] = 0.8
    summarize: bool = True


class BudgetSettings(Section, frozen=True):
    tokens: Count | None = None
    seconds: Seconds | None = None
    warn_at: Annotated[float, Meta(gt=0, le=1)] = 0.8
    stop_loops: bool = True


class TerminalSettings(Section, frozen=True):
    preview_lines: Count = 5
    show_thinking: bool = True
    bell: bool = True
    history: bool = True


class MapSettings(Section, frozen=True):
    enabled: bool = True
    tokens: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    wait_seconds: Annotated[float, Meta(ge=0, le=3600)] | None = None


class SearchSettings(Section, frozen=True):
    embeddings: bool = True
    model: str = ""
    results: Annotated[int, Meta(ge=1, le=100)] = 6


class LanguageServerSettings(Section, frozen=True):
    """Defines `[lsp.servers.NAME]`, or overrides parts of the built-in server of that name."""

    command: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    enabled: bool = True


class LspSettings(Section, frozen=True):
    enabled: bool = True
    diagnostics: bool = True
    wait_seconds: Seconds = 2
    """An edit's result waits at most this long for diagnostics."""
    servers: dict[str, LanguageServerSettings] = field(default_factory=dict)


class BrowserSettings(Section, frozen=True):
    program: str = "auto"
    seconds: Seconds = 30
    """This is the timeout of one action or fetch, not counting the wait for approval."""


class WebSettings(Section, frozen=True):
    search_url: str = ""
    """This is the address of a SearXNG server. Without one there is no web search."""


class McpSettings(Section, frozen=True):
    start_seconds: Seconds = 60
    call_seconds: Seconds = 600
    access: dict[str, Access] = field(default_factory=dict)
    """This maps a server's `NAME` or `NAME@FOLDER` to what its process may reach."""


class VerifySettings(Section, frozen=True):
    enabled: bool = True
    commands: tuple[str, ...] = ()
    """These replace the checks that Kthulu would detect."""
    seconds: Seconds = 600
    """This is the timeout of one check."""
    trials: bool = True
    """If true, a guided model's changes may be tried on a scratch copy first."""


TIERS = {"haiku": "simple", "sonnet": "moderate", "opus": "complex"}
"""Skill and agent files use these names for the tiers of `SolveSettings`."""


class Tier(Section, frozen=True):
    model: str | None = None
    base_url: str | None = None


class SolveSettings(Section, frozen=True):
    attempts: Annotated[int, Meta(ge=1, le=100)] | None = None
    """The default depends on the model's driver."""
    repairs: Annotated[int, Meta(ge=0, le=100)] = 3
    reflect: bool = True
    plan: Literal["auto", "always", "never"] = "auto"
    simple: Tier = Tier()
    moderate: Tier = Tier()
    complex: Tier = Tier()


class InstructionSettings(Section, frozen=True):
    enabled: bool = True
    share: Share = 0.2
    outside: tuple[str, ...] = ()
    """An untrusted repository's files may import these paths outside it."""
    editors: bool = True
    """If true, a project's rules for Cursor and Copilot are read too."""


class MemorySettings(Section, frozen=True):
    enabled: bool = True


class SkillSettings(Section, frozen=True):
    share: Share = 0.05


class HookSettings(Section, frozen=True):
    enabled: bool = True
    claude: bool = True
    """If true, the hooks in `.claude` settings files run too."""
    format: bool = False
    protect: tuple[str, ...] = ()
    block_secrets: bool = False
    events: dict[str, Any] = field(default_factory=dict)
    """Hooks are kept as written, since a broken one is skipped rather than fatal."""


class PluginSettings(Section, frozen=True):
    enabled: tuple[str, ...] = ()
    claude: bool = True
    """If true, the plugins that are installed for Claude Code are used."""


class AgentSettings(Section, frozen=True):
    max_turns: Count = 8
    depth: Annotated[int, Meta(ge=0, le=5)] = 2
    most: Count = 32
    parallel: Annotated[int, Meta(ge=1, le=64)] | None = None
    """The default is the server's number of slots."""
    wait: bool = False
    """If true, a turn ends only when its background agents have ended."""


class NamedModel(Section, frozen=True):
    """Defines `[boss.models.NAME]`, a model that clients may request by that name."""

    model: str = ""
    adapter: str = ""


class Upstream(Section, frozen=True):
    """Defines one of `[[boss.upstreams]]`; entries with the same `model` are replicas."""

    model: str = ""
    url: str = ""
    api_key: str | None = None
    served_as: str = ""
    context_window: Window | None = None
    memory: int | str | None = None
    devices: tuple[str, ...] = ()


class BossSettings(Section, frozen=True):
    # Used by a session.
    priority: Priority = "normal"
    model_memory: int | str | None = None
    adapter: str = ""
    # Used by the boss.
    memory: int | str | None = None
    grace_seconds: Seconds = 30
    ageing_seconds: Seconds = 120
    turn_seconds: Seconds = 20
    hosts: tuple[str, ...] = ()
    models: dict[str, NamedModel] = field(default_factory=dict)
    upstreams: tuple[Upstream, ...] = ()
    devices: dict[str, int | str] = field(default_factory=dict)

    def has(self, model: str) -> bool:
        names = (*self.models, *(each.model for each in self.upstreams))
        return model.lower() in (name.lower() for name in names)


class ServiceSettings(Section, frozen=True):
    # Used by `kthulu serve`.
    folders: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    idle_seconds: Seconds = 120
    # Used by a session, to push its log.
    push_url: str | None = None
    push_token: str | None = None


class TrainingSettings(Section, frozen=True):
    # What is collected.
    min_correctness: Grade = 4
    min_completeness: Grade = 4
    min_code_quality: Grade = 3
    min_efficiency: Grade = 3
    teacher: str | None = None
    teacher_base_url: str | None = None
    # Hyperparameters.
    weights: str = ""
    quantize: bool = True
    rank: Annotated[int, Meta(ge=1, le=512)] = 16
    alpha: Annotated[float, Meta(gt=0, le=4096)] = 32
    modules: tuple[str, ...] = ()
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 2e-4
    epochs: Annotated[float, Meta(gt=0, le=1000)] = 2
    max_steps: Count | None = None
    batch: Annotated[int, Meta(ge=1, le=4096)] = 8
    max_tokens: Count = 16_384
    seed: Whole = 0
    # How it runs.
    min_examples: Count = 20
    checkpoint_seconds: Seconds = 300
    keep_checkpoints: Count = 2
    keep_runs: Count = 10
    priority: Priority = "low"
    devices: tuple[str, ...] = ()
    memory: int | str | None = None
    processes: Annotated[int, Meta(ge=1, le=256)] = 1
    launch: str = ""
    # The gate.
    tasks: tuple[str, ...] = ()
    general: tuple[str, ...] = ("quick",)
    general_limit: Count | None = None
    task_seconds: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    significance: Annotated[float, Meta(ge=1e-6, le=0.1)] = 0.05
    margin: Annotated[float, Meta(ge=0.02, le=0.9)] = 0.15


class SpeechServer(Section, frozen=True):
    """Defines `[voice.server]`, a text-to-speech server that replaces Piper."""

    url: str = ""
    api_key: str | None = None
    model: str = "tts-1"
    voice: str = "alloy"
    exaggeration: Annotated[float, Meta(ge=0, le=10)] | None = None
    cfg_weight: Fraction | None = None
    extra: dict[str, Any] = field(default_factory=dict)


class VoiceSettings(Section, frozen=True):
    # Used by a session.
    speak: bool = True
    send: bool = False
    talk_key: str = "ctrl-t"
    # Used by the speech service.
    whisper: str = ""
    language: str = "en"
    device: Literal["auto", "cpu", "gpu"] = "auto"
    voice: str = "en_US-ljspeech-medium"
    speed: Annotated[float, Meta(ge=0.25, le=4)] = 1.0
    server: SpeechServer = field(default_factory=SpeechServer)
    pause_seconds: Annotated[float, Meta(ge=0.3, le=10)] = 1.2
    port: Annotated[int, Meta(ge=0, le=65535)] = 31770
    hosts: tuple[str, ...] = ()
    idle_minutes: Seconds = 10
    priority: Priority = "normal"
    memory: int | str | None = None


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
    web: WebSettings = WebSettings()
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
        """Merge every `[models]` table whose pattern matches the name, the longest last."""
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
"""An untrusted repository may set only these, which cannot run code or send data."""
