"""Prompts are text files beside the module that sends them."""

from pathlib import Path


def read_prompt(module: str, name: str, /, **values: object) -> str:
    """Returns the prompt `NAME.md` beside a module's file, with any `values` filled in."""
    text = (Path(module).parent / f"{name}.md").read_text("utf-8").strip()
    return text.format(**values) if values else text
