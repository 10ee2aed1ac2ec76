import re

import pytest
from click.testing import CliRunner

from kthulu.api import pages
from kthulu.api.app import document
from kthulu.api.options import allowed_folders
from kthulu.cli.serve import command
from kthulu.protocol.encoding import encoded
from kthulu.protocol.errors import UsageError
from tests.support.api import worker
from tests.support.logs import log, whole


async def test_everything_but_health_needs_the_token(api):
    routes = [(method, path) for path, each in document()["paths"].items() for method in each]
    routes += [("get", "/api/openapi.json"), ("get", "/api/none")]
    for method, path in routes:
        for given in ("", "Bearer wrong", "Bearer é".encode()):
            url = re.sub(r"{\w+}", "x", path)
            response = await api.http.request(method, url, headers={"Authorization": given})
            assert response.status_code == (200 if path == "/api/health" else 401), path


async def test_the_push_token_opens_the_push_route_and_no_other(api):
    token = CliRunner().invoke(command, ["--show-push-token"]).output.strip()
    api.http.headers["Authorization"] = f"Bearer {token}"
    await api.ask("POST", "push", content=encoded(whole("far", log("far"))))
    for path in ("sessions", "sessions/far", "/v1/models"):
        assert "only for pushing" in await api.get(path, 401)
    await api.post("sessions", 401, prompt="Go.")


async def test_health_names_each_dependency_and_nothing_else(api):
    states = {"status": "ok", "database": "ok", "redis": "off", "model": "ok", "boss": "off"}
    assert await api.get("health") == states
    await api.ask("HEAD", "health", headers={"Authorization": ""})


async def test_host_and_origin(project, configure):
    configure('service.hosts = ["Kthulu.example"]')
    async with worker(project) as api:
        for host in ("localhost:9000", "127.0.0.1:3781", "[::1]:1", "kthulu.example"):
            await api.ask("GET", "service", headers={"Host": host, "Origin": f"http://{host}"})
        for path in ("/", "health", "service"):
            said = await api.ask("GET", path, 403, headers={"Host": "other.example"})
            assert "hosts under [service]" in said
        for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
            await api.ask("POST", "sessions", 403, headers={"Origin": origin})


async def test_bodies_are_limited_and_bad_ones_named(api):
    async def endless():
        for _ in range(5):
            yield bytes(1 << 20)

    assert "4.0 MiB" in await api.ask("POST", "sessions", 413, content=endless())
    assert "Content-Type" in await api.ask("POST", "sessions", 415, content=b"{}")
    kind = {"Content-Type": "application/json"}
    await api.ask("POST", "sessions", 400, content=b"[" * 100_000, headers=kind)
    await api.ask("POST", "sessions", 422, content=rb'{"prompt": "\ud800"}', headers=kind)
    assert "Correct the since: " in await api.get("sessions", 422, since="yesterday")


async def test_the_dashboards_files_and_its_own_routes(api, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "FOLDER", built := tmp_path / "dashboard")
    del api.http.headers["Authorization"]
    assert "Node.js" in (await api.http.get("/")).text
    (built / "assets").mkdir(parents=True)
    (built / "index.html").write_text("<p>Page")
    (built / "assets/a.js").write_text("1")
    (tmp_path / "beside").write_text("Not for browsers")
    for path in ("/", "/sessions/1", "/docs", "/%2e%2e/beside", "/%00"):
        page = await api.http.get(path)
        assert (page.text, page.headers["cache-control"]) == ("<p>Page", "no-cache")
        assert page.headers["content-security-policy"].startswith("default-src 'self';")
    script = await api.http.get("/assets/a.js")
    assert script.headers["content-type"].startswith("text/javascript")
    assert (await api.http.get("/assets/b.js")).status_code == 404


def test_the_default_folder_is_this_one_unless_it_is_too_broad(project, home, monkeypatch):
    monkeypatch.setenv("HOME", str(person := project.parent / "people/one"))
    assert allowed_folders((), project) == (str(project),)
    for broad in (person, person.parent, project.parents[-1], home):
        assert allowed_folders((), broad) == ()
    (project / "link").symlink_to(home)
    assert allowed_folders(("link",), project) == (str(home.resolve()),)
    with pytest.raises(UsageError, match="missing is not a folder"):
        allowed_folders(("missing",), project)
