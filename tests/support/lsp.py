"""Calls that reach a language server."""

import psutil

from tests.support.server import call


def lsp(action, file_path, symbol):
    return call("Lsp", action=action, file_path=file_path, symbol=symbol)


def edit(file_path, old, new):
    return call("Edit", file_path=file_path, old_string=old, new_string=new)


def write(file_path, content):
    return call("Write", file_path=file_path, content=content)


def errors(result):
    return result.partition("\n\nNew errors:\n")[2].splitlines()


def running(name):
    """Among the processes that this test started."""
    children = set(psutil.Process().children(recursive=True))
    return [p for p in psutil.process_iter(["name"]) if p in children and p.info["name"] == name]
