"""The dashboard over a real boss, engine and training worker. What a model says is not judged."""

import re
import subprocess

import psutil
import pytest
from playwright.sync_api import expect

from kthulu.protocol import events as ev
from kthulu.store import log, sessions
from kthulu.training import runs
from tests.dashboard.helpers import rows, visit
from tests.real.conftest import MODELS
from tests.support import adapters, boss, tiny_model
from tests.support.machine import KTHULU, eventually, need

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]
PATIENCE = 250
PROMPT = "Why is Paris famous?"
SETTINGS = """
model = "small"
context_window = 2048
engine.program = "xllamacpp"
engine.threads = 1
service.idle_seconds = 900
boss.memory = 3000
boss.models.small.model = "{}"
models."*" = {{ temperature = 0, max_output_tokens = 40 }}
training = {{ epochs = 1000, batch = 4, priority = "normal" }}
"""
"""Training has so many epochs that it ends only when the test ends it."""


@pytest.fixture(scope="module")
def site_settings():
    return SETTINGS.format(need(next(MODELS.glob("smollm2-135m-*/model.gguf"), None), "SmolLM2"))


@pytest.fixture(autouse=True)
def _stop_boss(api, kthulu):
    yield
    kthulu("boss", "stop", "--force")


def ask(page):
    """Starts a session in the browser, and returns its id once the turn is over."""
    page.get_by_role("link", name="New session").click()
    page.get_by_label("Prompt").fill(PROMPT)
    page.keyboard.press("Enter")
    expect(page.locator(".rule")).to_have_count(1, timeout=PATIENCE * 1000)
    return page.url.rpartition("/")[2]


def cell(row, head):
    return row.locator(f'[data-head="{head}"]')


def test_a_session_on_the_real_engine(page, api):
    id = ask(page)
    events = log.read(sessions.log_path(id))
    [setup] = (each for each in events if isinstance(each, ev.Setup))
    [end] = (each for each in events if isinstance(each, ev.TurnComplete))
    answer = [each.text for each in events if isinstance(each, ev.AssistantMessage)][-1]
    read, written = end.usage.prompt_tokens, end.usage.completion_tokens
    assert setup.profile.server == "llama.cpp" and end.outcome != "failed" and read and written
    words = set(re.findall("[A-Za-z]+", answer))
    for _ in ("as it was streamed", "as it was stored"):
        expect(page.locator(".rule")).to_contain_text(re.compile(f"{end.outcome}.* tok/s"))
        shown = page.locator(".markdown").last.inner_text()
        assert sum(word in shown for word in words) > len(words) / 2  # Markdown may hide some
        page.reload()
    total = api.http.get("/api/analytics").json()["total"]
    assert (total["prompt_tokens"], total["completion_tokens"]) == (read, written)


def test_devices_with_a_loaded_model(page):
    id = ask(page)
    visit(page, "Devices")
    expect(page.locator("main")).to_contain_text(re.compile(r"[1-9]\d\d MiB leased"))
    expect(rows(page, "Leases")).to_contain_text([re.compile("smollm2-135m.*model")])
    model = rows(page, "Models").filter(has_text="xllamacpp")
    for head, text in {"State": "idle", "Open requests": "0", "Window": "2,048"}.items():
        expect(cell(model, head)).to_have_text(text)
    expect(cell(model, "Uses")).to_have_text(re.compile(r"[1-9]\d+ MiB cpu"))
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    rows(page, "Sessions on these models").get_by_role("link", name=id).click()
    expect(page.locator(".prompt")).to_contain_text(PROMPT)


def test_training_while_a_run_is_live(page, tmp_path, monkeypatch):
    def step():
        assert command.poll() is None
        return runs.curve(runs.StoredRun.folder_of("live")).step

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    pairs = [(f"file {n}", "the function" * (1 + n % 3)) for n in range(400)]
    data = adapters.write_examples(tmp_path / "data.jsonl", pairs)
    model = tiny_model.write(tmp_path / "tiny", tie_word_embeddings=True)
    visit(page, "Training")
    expect(page.get_by_text("Nothing has been trained yet")).to_be_visible()
    run = [KTHULU, "train", "run", "--model", model, "--data", data, "--name", "live"]
    command, row = subprocess.Popen(run, cwd=tmp_path), rows(page, "Runs")
    try:
        eventually(lambda: step() > 2, PATIENCE)
        expect(cell(row, "State")).to_have_text("training")  # without a reload
        expect(cell(row, "Progress")).to_contain_text(re.compile(r"^[1-9][\d,]* of [\d,]+"))
        expect(page.locator(".recharts-line-curve").first).to_be_attached()
        expect(page.get_by_role("region", name="Data set")).to_contain_text("set aside")
        visit(page, "Devices")
        expect(rows(page, "Leases")).to_contain_text([re.compile("training live.*held")])
        started = psutil.Process(command.pid).children()
        [worker] = (each for each in started if "kthulu.training.worker" in boss.arguments(each))
    finally:
        command.kill()
        command.wait()
    eventually(lambda: boss.gone(worker), PATIENCE)
    last = runs.curve(runs.StoredRun.folder_of("live")).step
    visit(page, "Training")
    expect(cell(row, "State")).to_have_text("interrupted")
    expect(cell(row, "Progress")).to_contain_text(re.compile(f"^{last:,} of "))
