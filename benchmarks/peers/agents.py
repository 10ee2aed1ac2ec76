"""Each agent: its package, its settings for a local server, and the steps in its own tools."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from .server import MODEL, WINDOW, Call, Reply, Request
from .task import Step

CACHE = (Path(__file__).resolve().parents[2] / ".cache").resolve()
OUTPUT = 8192
"""Tokens for a reply, for those that must be told."""


class Agent:
    name: str
    package = ""
    """`NAME@VERSION` for npm, `NAME==VERSION` for pip."""

    @property
    def folder(self) -> Path:
        return CACHE / "peers" / f"{self.name}-{self.version}"

    @property
    def version(self) -> str:
        return self.package.replace("==", "@").rpartition("@")[2]

    @property
    def program(self) -> Path:
        return self.folder / "node_modules/.bin" / self.name

    def files(self, url: str) -> dict[str, str]:
        """Its settings, by their paths in the home folder."""
        return {}

    def variables(self, url: str) -> dict[str, str]:
        return {}

    def arguments(self, prompt: str) -> list[str]:
        raise NotImplementedError

    def call(self, step: Step) -> Call:
        raise NotImplementedError

    def script(self, prompt: str, steps: Sequence[Step]) -> tuple[list[str], str, list[Reply]]:
        """The arguments, the standard input and the model's replies that make it take the steps."""
        return self.arguments(prompt), "", [*map(self.call, steps), "Done."]

    def is_aside(self, request: Request) -> bool:
        """Whether it is for a title or the like, and no part of the conversation."""
        return not request.body.get("tools")


def shell(step: Step) -> str:
    """For an agent that has no tool for it."""
    subject = shlex.quote(step.subject)
    commands = {"list": f"rg --files -g {subject}", "search": f"rg -n {subject} ."}
    return (commands | {"read": f"cat {subject}", "run": step.subject})[step.kind]


class Kthulu(Agent):
    name = "kthulu"
    program = Path(sys.executable).with_name("kthulu")

    def __init__(self, listing: str = "auto") -> None:
        self.listing = listing

    def files(self, url: str) -> dict[str, str]:
        return {".kthulu/config.toml": f'tool_listing = "{self.listing}"\nserver.discover = []\n'}

    def variables(self, url: str) -> dict[str, str]:
        return {"KTHULU_BASE_URL": url} if url else {}

    def arguments(self, prompt: str) -> list[str]:
        return ["--yes", "-p", prompt]

    def call(self, step: Step) -> Call:
        path = {"file_path": step.subject}
        return {
            "list": ("Glob", {"pattern": step.subject}),
            "search": ("Grep", {"pattern": step.subject}),
            "read": ("Read", path),
            "run": ("Bash", {"command": step.subject}),
            "edit": ("Edit", path | {"old_string": step.old, "new_string": step.new}),
            "write": ("Write", path | {"content": step.new}),
        }[step.kind]


class Codex(Agent):
    name, package = "codex", "@openai/codex@0.177.3"

    def files(self, url: str) -> dict[str, str]:
        settings = f"""
            model = "{MODEL}"
            model_context_window = {WINDOW}
            model_provider = "local"
            check_for_update_on_startup = false
            analytics.enabled = false
            model_providers.local = {{ name = "local", base_url = "{url}", wire_api = "responses" }}
        """
        return {".codex/config.toml": settings}

    def arguments(self, prompt: str) -> list[str]:
        return ["exec", "--sandbox", "workspace-write", prompt]

    def call(self, step: Step) -> Call:
        if step.kind == "edit":
            patch = f"*** Update File: {step.subject}\n@@\n-{step.old}\n+{step.new}\n"
        elif step.kind == "write":
            added = "".join(f"+{line}\n" for line in step.new.splitlines())
            patch = f"*** Add File: {step.subject}\n{added}"
        else:
            return "exec_command", {"cmd": shell(step)}
        command = f"apply_patch <<'EOF'\n*** Begin Patch\n{patch}*** End Patch\nEOF"
        return "exec_command", {"cmd": command}


class Pi(Agent):
    name, package = "pi", "@mariozechner/pi-coding-agent@0.73.1"

    def files(self, url: str) -> dict[str, str]:
        local = {"baseUrl": url, "api": "openai-completions", "apiKey": "none"}
        models = [{"id": MODEL, "contextWindow": WINDOW, "maxTokens": OUTPUT}]
        providers = {"local": local | {"models": models}}
        return {".pi/agent/models.json": json.dumps({"providers": providers})}

    def variables(self, url: str) -> dict[str, str]:
        return {"PI_OFFLINE": "1"}

    def arguments(self, prompt: str) -> list[str]:
        return ["--provider", "local", "--model", MODEL, "-p", prompt]

    def call(self, step: Step) -> Call:
        path = {"path": step.subject}
        return {
            "read": ("read", path),
            "edit": ("edit", path | {"edits": [{"oldText": step.old, "newText": step.new}]}),
            "write": ("write", path | {"content": step.new}),
        }.get(step.kind) or ("bash", {"command": shell(step)})


class Opencode(Agent):
    name, package = "opencode", "opencode-ai@1.19.5"

    def files(self, url: str) -> dict[str, str]:
        local = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}}
        models = {MODEL: {"limit": {"context": WINDOW, "output": OUTPUT}}}
        settings = {"model": f"local/{MODEL}", "provider": {"local": local | {"models": models}}}
        return {".config/opencode/opencode.json": json.dumps(settings)}

    def variables(self, url: str) -> dict[str, str]:
        downloads = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{each}": "true" for each in downloads}

    def arguments(self, prompt: str) -> list[str]:
        return ["run", prompt]

    def call(self, step: Step) -> Call:
        path = {"filePath": step.subject}
        return {
            "list": ("glob", {"pattern": step.subject}),
            "search": ("grep", {"pattern": step.subject}),
            "read": ("read", path),
            "run": ("bash", {"command": step.subject}),
            "edit": ("edit", path | {"oldString": step.old, "newString": step.new}),
            "write": ("write", path | {"content": step.new}),
        }[step.kind]


class Aider(Agent):
    name, package = "aider", "aider-chat==0.86.2"
    unattended = (
        *("--no-analytics", "--no-check-update", "--no-show-model-warnings"),
        *("--no-show-release-notes", "--yes-always"),
    )
    options = ("--model", f"openai/{MODEL}", *unattended)

    @property
    def program(self) -> Path:
        return self.folder / "bin/aider"

    def files(self, url: str) -> dict[str, str]:
        limits = {"max_input_tokens": WINDOW, "max_output_tokens": OUTPUT}
        model = limits | {"litellm_provider": "openai", "mode": "chat"}
        return {".aider.model.metadata.json": json.dumps({f"openai/{MODEL}": model})}

    def variables(self, url: str) -> dict[str, str]:
        local = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        return local | {"OPENAI_API_BASE": url, "OPENAI_API_KEY": "none"}

    def arguments(self, prompt: str) -> list[str]:
        return [*self.options, "--message", prompt]

    def script(self, prompt: str, steps: Sequence[Step]) -> tuple[list[str], str, list[Reply]]:
        """It has no tools: its user looks and runs, and asks the model for each change."""
        if not steps:
            return self.arguments(prompt), "", ["Done."]
        typed, replies, prompts = [], list[Reply](), iter([prompt])
        for step in steps:
            if step.kind in ("edit", "write"):
                typed.append(next(prompts, "Go on."))
                replies.append(f"{step.subject}\n```\n{step.result}```\n")
            else:
                typed.append(f"/add {step.subject}" if step.kind == "read" else f"!{shell(step)}")
        lines = "\n".join([*typed, "Is it done?", ""])
        return [*self.options, "--no-fancy-input"], lines, [*replies, "Done."]

    def is_aside(self, request: Request) -> bool:
        return not request.body.get("stream")


AGENTS = {each.name: each for each in (Kthulu(), Codex(), Pi(), Opencode(), Aider())}
