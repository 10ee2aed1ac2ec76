import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from kthulu.boss import catalogue
from kthulu.boss.engines.header import facts
from kthulu.boss.engines.manager import projector_for
from kthulu.boss.library import hub_config, local_models, names
from kthulu.boss.library.obtain import Library
from kthulu.protocol.errors import KthuluError
from kthulu.protocol.events import Approval
from tests.support import tiny_model, toy_gguf


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.removeprefix("/api/models").strip("/")
        hub.asked.append((path, self.headers["Range"]))
        path, _, query = path.partition("?")
        owner, name, kind, _, *rest = path.split("/")
        files = hub.repositories.get(f"{owner}/{name}")
        hub.tokens.append(self.headers["Authorization"])
        if diverted := hub.divert(self, kind):
            return self.begin(*diverted)
        if files is None:
            return self.send_error(403)
        links = {}
        start = int((self.headers["Range"] or "bytes=0-")[6:-1])
        if kind == "tree":
            listed = [
                {"path": file, "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
                for file, data in files.items()
            ]
            first = int(query.partition("cursor=")[2] or 0)
            if (end := first + hub.page) < len(listed):  # as a mirror, it names another address
                links["Link"] = f'<{hub.elsewhere}/api/models/{path}?cursor={end}>; rel="next"'
            body = json.dumps(listed[first:end]).encode()
        else:
            body = hub.spoil(files["/".join(rest)][start:])
        self.begin(206 if start else 200, links)
        return self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, home):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.repositories, server.asked, server.spoil = {}, [], lambda data: data
    server.tokens, server.page, server.divert = [], 1000, lambda request, kind: None
    server.elsewhere = f"http://localhost:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    yield server
    server.shutdown()
    server.server_close()


def library(allowed=True, emit=lambda event: None):
    async def ask(request):
        return Approval("", allowed)

    return Library(emit, ask)


async def obtain(name, allowed=True):
    return await library(allowed).obtain(names.parse(str(name)))


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


async def test_the_hub_hears_nothing_until_the_user_agrees(hub):
    with pytest.raises(KthuluError, match="--yes"):
        await obtain("o/m", allowed=False)
    assert hub.asked == []


async def test_every_part_of_the_wanted_quant_is_fetched_once(hub, kthulu):
    parts = {f"Q4_K_M/m-Q4_K_M-0000{n}-of-00002.gguf": b"part%d" % n for n in (1, 2)}
    hub.repositories["o/m"] = parts | {"m-Q8_0.gguf": b"8", "imatrix-Q4_K_M.gguf": b"i"}
    path = await obtain("o/m")
    assert sorted(files_of(path.parent).values()) == [b"part1", b"part2"]
    hub.asked.clear()
    assert await obtain("O/M:q4_k_m", allowed=False) == path and hub.asked == []
    with pytest.raises(KthuluError, match="Q4_K_M, Q8_0"):
        await obtain("o/m:Q2_K")
    assert "o/m:Q4_K_M" in kthulu("models").stdout
    assert kthulu("models", "remove", "o/m").returncode == 0
    assert not path.exists()


async def test_a_download_goes_on_from_where_it_broke(hub):
    hub.repositories["o/m"] = {"m.gguf": bytes(range(250))}
    hub.spoil = lambda data: data[:100]
    assert (await obtain("o/m")).read_bytes() == bytes(range(250))
    assert [asked for _, asked in hub.asked[1:]] == [None, "bytes=100-", "bytes=200-"]


async def test_a_mirrors_later_pages_are_asked_of_the_mirror(hub):
    hub.repositories["o/m"] = {f"m-Q8_0-0000{n}-of-00003.gguf": b"part" for n in (1, 2, 3)}
    hub.page, hosts = 2, set()
    hub.divert = lambda request, kind: hosts.add(request.headers["Host"])
    assert len(list((await obtain("o/m")).parent.glob("*.gguf"))) == 3
    assert hosts == {f"127.0.0.1:{hub.server_port}"}


async def test_a_redirect_keeps_the_range_and_not_the_token(hub, monkeypatch):
    def divert(request, kind):
        if kind == "resolve" and "localhost" not in request.headers["Host"]:
            return 302, {"Location": hub.elsewhere + request.path}
        return None

    monkeypatch.setenv("HF_TOKEN", "mine")
    hub.repositories["o/m"] = {"m.gguf": bytes(range(150))}
    hub.divert, hub.spoil = divert, lambda data: data[:100]
    assert (await obtain("o/m")).read_bytes() == bytes(range(150))
    assert hub.tokens == ["Bearer mine", *["Bearer mine", None] * 2]


async def test_an_expired_token_keeps_nobody_from_a_public_model(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "old")
    hub.repositories["o/m"] = {"m.gguf": b"public"}
    hub.divert = lambda request, kind: request.headers["Authorization"] and (401, {})
    assert (await obtain("o/m")).read_bytes() == b"public"
    with pytest.raises(KthuluError, match=r"your token .* is valid"):
        await obtain("o/private")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((403, {"X-Error-Code": "GatedRepo"}), r"ask for access at http\S+/o/m,"),
        ((429, {}), "again in a few minutes"),
        ((403, {"X-Error-Code": "EgressLimitReached"}), "allowance .* is used up"),
    ],
)
async def test_a_refusal_comes_with_its_own_cure(hub, answer, said):
    hub.repositories["o/m"] = {"m.gguf": b"model"}
    hub.divert = lambda request, kind: kind == "resolve" and answer
    with pytest.raises(KthuluError, match=said):
        await obtain("o/m")


def test_the_token_and_the_cache_are_where_the_hubs_tools_keep_them(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "secret").write_text("filed\n")
    (tmp_path / "models--o--m/refs").mkdir(parents=True)
    (tmp_path / "models--o--m/refs/main").write_text("abc")
    monkeypatch.setenv("DISK", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN_PATH", "$DISK/secret")
    monkeypatch.setenv("HUGGINGFACE_HUB_CACHE", "$DISK")
    assert hub_config.token() == "filed"
    assert hub_config.snapshot("o/m") == tmp_path / "models--o--m/snapshots/abc"
    monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", "older")
    assert hub_config.token() == "older"
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert hub_config.token() == ""


async def test_a_garbled_token_is_named_and_not_shown(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret\u200b")
    with pytest.raises(KthuluError, match="token is garbled"):
        await obtain("o/m")


def test_a_draft_model_is_not_taken_for_the_model():
    files = ["mtp-m-Q4_0.gguf", "eagle3-m-Q8_0.gguf", "imatrix-quants/m-MTP-Q8_0.gguf"]
    assert names.gguf_files(names.Name("o/m"), files) == files[-1:]


async def test_only_what_is_still_missing_must_fit_on_the_disk(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    hub.repositories["o/m"] = {"m-Q8_0.gguf": bytes(250)}
    (folder := local_models.folder_for(names.Name("o/m", "Q8_0"))).mkdir(parents=True)
    (folder / "renamed.gguf.part").write_bytes(bytes(200))
    with pytest.raises(KthuluError, match="Free some space"):
        await obtain("o/m")
    (folder / "renamed.gguf.part").rename(folder / "m-Q8_0.gguf.part")
    assert (await obtain("o/m")).stat().st_size == 250


def test_a_pull_that_nobody_agreed_to_names_only_its_own_flag(hub, kthulu):
    done = kthulu("models", "pull", "o/m")
    assert done.returncode == 1 and not hub.asked
    assert "Add --yes" in done.stderr and "--model" not in done.stderr


def test_a_pull_without_a_name_says_what_there_is_to_agree_to(hub, kthulu):
    done = kthulu("models", "pull")
    assert done.returncode == 1 and not hub.asked
    assert "GiB" in done.stderr and any(entry.name in done.stderr for entry in catalogue.ENTRIES)


async def test_a_damaged_download_is_never_used(hub):
    hub.repositories["o/m"] = {"m.gguf": b"right"}
    hub.spoil = lambda data: b"wrong"
    with pytest.raises(KthuluError, match="damaged"):
        await obtain("o/m")
    assert local_models.list_all() == []


async def test_the_last_resort_is_converted_when_the_hub_refuses_the_others(hub, tmp_path):
    last = names.parse(catalogue.LAST_RESORT.name)
    hub.repositories[last.source] = files_of(tiny_model.write(tmp_path / "tiny"))
    seen = []
    name, path = await library(emit=seen.append).first_of(catalogue.ENTRIES[-2:])
    assert name == last and facts(path)["block_count"] == 1
    assert any("refused" in getattr(event, "text", "") for event in seen)
    assert set(files_of(path.parent)) == {"model.gguf", "model.json"}


async def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    hub.repositories["o/m"] = files_of(tiny_model.write(tmp_path / "tiny", model_type="qwen3"))
    with pytest.raises(KthuluError, match=r"qwen3 model.*GGUF"):
        await obtain("o/m")
    assert not any("safetensors" in path for path, _ in hub.asked)


async def test_what_the_hubs_own_tools_fetched_is_reused(tmp_path):
    cached = tmp_path / "hub-cache/models--o--m"
    tiny_model.write(cached / "snapshots/abc")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("abc")
    assert facts(await obtain("o/m", allowed=False))["context_length"] == 8192


async def test_a_folder_is_converted_again_when_it_changes_and_damage_is_named(tmp_path):
    folder = tiny_model.write(tmp_path / "tiny")
    made = (await obtain(folder)).stat().st_mtime_ns
    assert (await obtain(folder)).stat().st_mtime_ns == made
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(KthuluError, match="damaged"):
        await obtain(folder)


async def test_a_models_projector_is_fetched_and_put_beside_it(hub, tmp_path):
    seeing = toy_gguf.projector(tmp_path / "p.gguf").read_bytes()
    others = {"mmproj-BF16.gguf": b"b", "mmproj-F32.gguf": b"f", "other/mmproj-F16.gguf": b"o"}
    hub.repositories["o/m"] = {"Q8_0/m-Q8_0.gguf": b"8", "mmproj-F16.gguf": seeing} | others
    path = await obtain("o/m")
    assert projector_for(path, toy_gguf.WIDTH).read_bytes() == seeing
    assert len([asked for asked, _ in hub.asked if "mmproj" in asked]) == 1
