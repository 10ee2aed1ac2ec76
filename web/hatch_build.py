"""Builds the dashboard into the wheel. Where that cannot be done, the wheel goes without."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SECONDS_A_STEP = 300


class DashboardHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="kthulu-dashboard-")
        if version == "editable":
            return
        scratch = Path(self._scratch.name)
        if failure := build(Path(self.root, "web"), scratch):
            self.app.display_warning(
                f"Kthulu is built without its dashboard: {failure}\n"
                "All else works. To get it, install Node.js 20.19 or newer with npm, "
                "and install Kthulu again."
            )
        else:
            build_data["force_include"][str(scratch / "built")] = "kthulu/api/dashboard"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def build(source: Path, scratch: Path) -> str:
    """Returns what went wrong. It works on a copy, to leave a developer's node_modules alone."""
    if not (npm := shutil.which("npm")):
        return "npm is not on PATH."
    copy = scratch / "web"
    steps = (
        ["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=1"],
        ["run", "build", "--", "--outDir", str(scratch / "built")],
    )
    try:
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("node_modules"))
        for step in steps:
            done = subprocess.run(
                [npm, "--no-update-notifier", *step],
                cwd=copy,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=SECONDS_A_STEP,
            )
            if done.returncode:
                return f"`npm {step[0]}` failed.\n{(done.stdout + done.stderr)[-2000:].strip()}"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return "" if (scratch / "built/index.html").exists() else "the build wrote no page."
