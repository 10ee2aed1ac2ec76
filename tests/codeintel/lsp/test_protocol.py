import json
import sys
from pathlib import Path

import pytest

from tests.support.lsp import errors, lsp, write

pytestmark = pytest.mark.usefixtures("checkout_in_view")


def offering(diagnostic_provider=None, last_words=""):
    script = str(Path(__file__).with_name("scripted.py"))
    command = [sys.executable, script, json.dumps(diagnostic_provider), str(last_words)]
    servers = {"python": {"command": command, "extensions": [".py", ".exs"]}}
    return {"servers": servers, "wait_seconds": 10}


async def test_a_servers_requests_get_answers_of_the_right_shape(turn, files):
    files({"a.py": "name = 1\n"})
    [hover] = await turn(lsp("hover", "a.py", "name"), lsp=offering())
    seen = json.loads(hover)
    assert seen["$/own"]["error"]["code"] == -32601
    assert seen["workspace/applyEdit"] == {"result": {"applied": False}}
    assert seen["workspace/diagnostic/refresh"] == {"result": None}


async def test_a_stray_carriage_return_shifts_no_position(turn, files):
    files({"a.py": "# one\r# two\nbar = '''\r'''; name = 1\n"})
    [hover] = await turn(lsp("hover", "a.py", "name:2"), lsp=offering())
    assert json.loads(hover)["at"] == "name = 1"


async def test_a_null_stands_for_what_is_left_out(turn):
    [result] = await turn(write("a.py", "name\n"), lsp=offering(None))
    assert errors(result) == ["a.py:1: pushed"]


async def test_a_request_is_not_repeated_when_the_server_says_not_to(turn):
    settings = offering({"interFileDependencies": False, "workspaceDiagnostics": False})
    _, hover = await turn(write("a.py", "name\n"), lsp("hover", "a.py", "name"), lsp=settings)
    assert json.loads(hover)["pulls"] == 1


async def test_a_language_goes_by_the_protocols_name(turn, files):
    files({"a.exs": "name = 1\n"})
    [hover] = await turn(lsp("hover", "a.exs", "name"), lsp=offering())
    assert json.loads(hover)["language"] == "elixir"


async def test_work_that_never_ends_holds_up_no_answer(turn, monkeypatch):
    monkeypatch.setattr("kthulu.codeintel.lsp.server.LOADING_SECONDS", 0.1)
    _, hover = await turn(write("a.py", "busy\n"), lsp("hover", "a.py", "busy"), lsp=offering())
    answer, note = hover.split("\n")
    assert json.loads(answer)["at"] == "busy" and note.endswith("still busy: Indexing]")


async def test_a_server_is_shut_down_before_it_is_ended(turn, files, tmp_path, monkeypatch):
    monkeypatch.setattr("kthulu.codeintel.lsp.connection.SHUTDOWN_SECONDS", 30)
    files({"a.py": "name = 1\n"})
    settings = offering(last_words=tmp_path / "last")
    await turn(lsp("hover", "a.py", "name"), lsp=settings, no_sandbox=True)
    heard = json.loads((tmp_path / "last").read_text())
    assert [each["method"] for each in heard if "params" not in each] == ["shutdown", "exit"]
