import socket

import click.testing
import psutil
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from kthulu.cli.serve import command
from kthulu.config import extras
from kthulu.protocol.errors import KthuluError
from kthulu.store import sessions
from tests.support.api import served
from tests.support.boss import arguments, gone
from tests.support.logs import log
from tests.support.machine import eventually

EXAMPLES = 8


def test_schemathesis_finds_no_server_error_and_no_undeclared_answer(project, server, home):
    (home / "sessions").mkdir()
    sessions.log_path("known").write_bytes(log("known", cwd=str(project)))
    server.routes["/v1/chat/completions"] = lambda: {"choices": []}
    with served(project, "--base-url", server.url) as api:
        headers, statuses = {"Authorization": f"Bearer {api.token}"}, set()
        schema = schemathesis.openapi.from_url(f"{api.url}/api/openapi.json", headers=headers)
        operations = [each.ok() for each in schema.get_all_operations()]
        assert len(operations) > 15
        for operation in sorted(operations, key=lambda each: each.method == "delete"):
            modes = [operation.as_strategy(mode) for mode in schemathesis.GenerationMode]

            @settings(
                max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=HealthCheck
            )
            @given(st.one_of(modes), st.booleans())
            def check(case, known):
                # The stream of a session that exists never ends.
                if known and "{id}" in case.path and not case.path.endswith("stream"):
                    case.path_parameters["id"] = "known"
                checks = [not_a_server_error, response_schema_conformance]
                statuses.add(case.call_and_validate(headers=headers, checks=checks).status_code)

            check()
    assert {200, 404, 422} <= statuses


def test_workers_share_the_port_are_replaced_and_end_with_the_first(project, monkeypatch):
    monkeypatch.setenv("KTHULU_API_TOKEN", "a+b&c")
    with served(project, "--workers", "2") as api:
        assert api.link.startswith("http://127.0.0.1:") and api.link.endswith("#token=a%2Bb%26c")
        first = psutil.Process(api.process.pid)

        def workers():
            return [each for each in first.children() if "kthulu.api.server" in arguments(each)]

        (second,) = eventually(workers)
        second.kill()
        (third,) = eventually(lambda: [each for each in workers() if each != second])
        eventually(lambda: any(each.path.endswith(".lock") for each in third.open_files()), 60)
        first.suspend()
        try:
            assert api.http.get("/api/service").json()["folders"] == [str(project)]
        finally:
            first.kill()
    eventually(lambda: gone(third))
    assert "Starting another" in api.output


def test_what_keeps_it_from_starting_is_one_line_without_a_password(project, monkeypatch):
    monkeypatch.chdir(project)

    def refusal(*arguments, **variables):
        result = click.testing.CliRunner().invoke(
            command, ["--port", "0", *arguments], env=variables
        )
        assert isinstance(result.exception, KthuluError), result
        text = str(result.exception)
        assert "\n" not in text and "hunter2" not in text
        return text

    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as shut:
        assert "Change --host or --port" in refusal("--port", str(taken.getsockname()[1]))
        shut.bind(("127.0.0.1", 0))
        place = f"me:hunter2@127.0.0.1:{shut.getsockname()[1]}"
        for url in (f"postgresql://{place}/db", f"{place}/db", f"mysql://{place}"):
            assert "KTHULU_DATABASE_URL" in refusal(KTHULU_DATABASE_URL=url)
        for url in (place, f"redis://{place}x", f"redis://{place}?colour=red"):
            assert "KTHULU_REDIS_URL" in refusal(KTHULU_REDIS_URL=url)
        assert "not a server's address" in refusal("--base-url", f"ftp://{place}")
    monkeypatch.setitem(extras.MODULES, "server", "not_installed")
    assert "install" in refusal()
