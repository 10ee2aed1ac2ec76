"""Reads what package managers recorded of an install, to find the files that have changed since."""

import csv
import os
from collections.abc import Mapping
from contextlib import suppress

from kthulu.workspace.changes.disk import list_folder

MAX_GAP_NS = 2_000_000_000
"""An installer writes one file after another within this time."""
_NODE_RECORDS = (b".package-lock.json", b".modules.yaml", b".yarn-integrity", b".yarn-state.yml")
"""npm, pnpm and yarn write one of these when an install ends."""


def changed_since_install(files: Mapping[bytes, os.stat_result]) -> set[bytes]:
    """Returns those that are newer than their installer's record, or differ from it in size."""
    changed, node_times = set[bytes](), dict[bytes, int]()
    for path, status in files.items():
        top, is_node, name = path.partition(b"/node_modules/")
        # Tools fill hidden folders such as `.cache` at any time.
        if is_node and not name.rpartition(b"/node_modules/")[2].startswith(b"."):
            if top not in node_times:
                node_times[top] = _node_install_ns(top + is_node)
            if 0 < node_times[top] < status.st_mtime_ns - MAX_GAP_NS:
                changed.add(path)
    for record in (each for site in _site_folders(files) for each in _python_records(site)):
        with suppress(OSError, ValueError, csv.Error):
            changed.update(_contradicted(record, files))
    return changed


def _node_install_ns(folder: bytes) -> int:
    latest = 0
    for name in _NODE_RECORDS:
        with suppress(OSError):
            latest = max(latest, os.lstat(folder + name).st_mtime_ns)
    return latest


def _site_folders(files: Mapping[bytes, os.stat_result]) -> set[bytes]:
    parts = (path.rpartition(b"/site-packages/") for path in files)
    return {top + site for top, site, _ in parts if site}


def _python_records(site: bytes) -> list[bytes]:
    names = listing.names if (listing := list_folder(site)) else []
    records = (site + name + b"/RECORD" for name in names if name.endswith(b".dist-info"))
    return [path for path in records if os.path.isfile(path)]


def _contradicted(record: bytes, files: Mapping[bytes, os.stat_result]) -> list[bytes]:
    site, found = os.path.dirname(os.path.dirname(record)), []
    latest = os.stat(record).st_mtime_ns + MAX_GAP_NS
    with open(record, newline="", encoding="utf-8", errors="surrogateescape") as file:
        for name, _, size in filter(None, csv.reader(file)):
            path = site + b"/" + os.fsencode(name)
            path = os.path.normpath(path) if name.startswith(".") else path
            # Compiled files have no size on record, and Python writes them anew.
            status = files.get(path) if size else None
            if status and (status.st_size != int(size) or status.st_mtime_ns > latest):
                found.append(path)
    return found
