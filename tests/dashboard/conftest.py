"""One `kthulu serve` and one Chromium for a module. Each test finds them empty."""

import json
import os
import shutil
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from kthulu.api.pages import is_built
from kthulu.store import sessions
from kthulu.tools.web.chromium import find_chromium
from tests.dashboard.helpers import said
from tests.support.api import served
from tests.support.machine import need
from tests.support.server import Server

PATIENCE_MS = 40_000


@pytest.fixture(scope="module")
def site_settings():
    """A module that gives its own has no scripted model server."""
    return ""


@pytest.fixture(scope="module")
def site(tmp_path_factory, site_settings):
    need(is_built(), "the dashboard (npm ci && npm run build, in web/)")
    program = need(find_chromium("auto"), "chromium")
    folder = tmp_path_factory.mktemp("site").resolve()
    home, project = folder / "home", folder / "project"
    home.mkdir(mode=0o700)
    project.mkdir()
    (home / "config.toml").write_text(f"server.discover = []\n{site_settings}")
    model = Server()
    expect.set_options(timeout=PATIENCE_MS)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        for name in [name for name in os.environ if name.startswith("KTHULU_")]:
            patch.delenv(name)
        patch.setenv("KTHULU_HOME", str(home))
        patch.setenv("CLAUDE_CONFIG_DIR", str(folder / "claude"))
        patch.setenv("HOME", str(tmp_path_factory.mktemp("person")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("KTHULU_ENGINE_OFFER", "0")
        for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
            patch.setenv(name, "")
        with (
            served(project, *(() if site_settings else ("--base-url", model.url))) as api,
            playwright.chromium.launch(executable_path=program) as browser,
        ):
            yield SimpleNamespace(home=home, project=project, model=model, api=api, browser=browser)
    model.close()


@pytest.fixture
def api(site, home, monkeypatch):
    """It takes `home` so as to run after it, and put the site's in its place."""
    monkeypatch.setenv("KTHULU_HOME", str(site.home))
    yield site.api
    for session in site.api.http.get("/api/sessions", params={"limit": 1000}).json()["sessions"]:
        path = f"/api/sessions/{session['id']}"
        site.api.http.post(f"{path}/cancel").raise_for_status()
        while site.api.http.get(path).json()["live"]["state"] != "idle":
            time.sleep(0.02)
        site.api.http.delete(path).raise_for_status()
    for name in ("evals", "training"):
        shutil.rmtree(site.home / name, ignore_errors=True)


@pytest.fixture
def project(site):
    yield site.project
    for path in site.project.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def server(site):
    site.model.script.clear()
    return site.model


@pytest.fixture
def logged(api, project):
    """Writes a session's log, as the command would have."""

    def write(id, prompt, *events):
        start = {"session_id": id, "cwd": str(project), "kthulu_version": "0"}
        events = [{"type": "session_start"} | start, said(prompt, "user_message"), *events]
        lines = ({"seq": n, "time": 1.8e9} | each for n, each in enumerate(events, 1))
        path = sessions.log_path(id)
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return f"/sessions/{id}"

    return write


@pytest.fixture
def complaints():
    """What the browser's console said. A test takes out what it expects."""
    return []


@pytest.fixture
def page(site, api, complaints):
    """Signed in. Any test fails on a complaint, a dialog or a request to anyone but the site."""
    with site.browser.new_context(base_url=api.url, locale="en-GB") as context:
        context.set_default_timeout(PATIENCE_MS)
        page, asked = context.new_page(), []
        context.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on(
            "console",
            lambda said: said.type in ("error", "warning") and complaints.append(said.text),
        )
        page.goto(api.link)
        expect(page.get_by_text("No sessions yet")).to_be_visible()
        yield page
    assert complaints == []
    assert {url.removeprefix("blob:")[: len(api.url) + 1] for url in asked} == {f"{api.url}/"}
