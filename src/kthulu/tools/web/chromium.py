"""Finding the system's Chromium. Playwright's own download is never used."""

import os

from kthulu.runtime import programs

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge")
_ON_MACOS = ("Chromium", "Google Chrome", "Microsoft Edge")


def find_chromium(setting: str) -> str | None:
    if setting != "auto":
        path = os.path.expanduser(setting)
        return path if os.path.isabs(path) and os.path.isfile(path) else programs.program(setting)
    bundles = (f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _ON_MACOS)
    found = (*map(programs.program, _NAMES), *filter(os.path.isfile, bundles))
    return next(filter(None, found), None)


def missing_message(setting: str) -> str:
    if setting != "auto":
        return f"There is no program {setting}. Correct the setting browser.program."
    return (
        "No Chromium or Chrome was found. Install one, or name it in the setting browser.program."
    )
