import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
from click.testing import CliRunner

from kthulu.cli.sessions import command
from kthulu.features import push as push_feature
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.events import Notice
from kthulu.runtime import locks
from kthulu.store import annotations, outbox, push, session_files, wire
from kthulu.store.database.connection import Database
from kthulu.store.database.queries import SqlStore
from kthulu.store.errors import ConflictError
from kthulu.store.push.courier import Courier
from kthulu.store.push.server import TeamServer
from kthulu.store.records import Rating
from kthulu.store.sessions import log_path
from tests.support.doctor import findings
from tests.support.logs import log, whole
from tests.support.machine import eventually
from tests.support.server import call


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        team, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        team.awake.wait()
        status, answer = team.status, b""
        if (self.path, self.headers["Authorization"]) != (wire.ROUTE, "Bearer secret"):
            status = 401
        elif status == 200:
            try:
                answer = msgspec.json.encode(asyncio.run(team.store.ingest(wire.decode(body))))
            except ConflictError:
                status = 409
            if team.losses and b'"data"' in body:
                return team.losses.pop()
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(answer)
        return None

    def log_message(self, *_):
        pass


def new_store(folder):
    database = Database(f"sqlite:///{folder}/flight.sqlite")
    database.migrate()
    return SqlStore(database)


def stored_logs(store):
    async def read():
        ids = [each.id for each in (await store.sessions()).sessions]
        return {id: b"".join([line.data + b"\n" for line in await store.lines(id)]) for id in ids}

    with ThreadPoolExecutor() as threads:  # the test may be running a loop of its own
        return threads.submit(asyncio.run, read()).result()


@pytest.fixture
def team(tmp_path, project, monkeypatch):
    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.folder, served.url = tmp_path / "team", f"http://127.0.0.1:{served.server_port}"
    served.store, served.status, served.losses = new_store(served.folder), 200, []
    served.awake = threading.Event()
    served.awake.set()
    served.logs = lambda: stored_logs(served.store)
    served.courier = lambda token="secret": Courier(TeamServer(served.url, token))
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("KTHULU_PUSH_URL", served.url)
    monkeypatch.setenv("KTHULU_PUSH_TOKEN", "secret")
    monkeypatch.chdir(project)
    yield served
    served.awake.set()
    served.shutdown()
    served.server_close()


@pytest.fixture
def by_hand(monkeypatch):
    """No process is started: the test is the courier."""
    monkeypatch.setattr(push, "start", lambda server: None)


def sessions(*arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def written(id, data):
    log_path(id).parent.mkdir(exist_ok=True)
    log_path(id).write_bytes(data)
    return log_path(id)


def test_a_server_that_hangs_holds_up_nothing_and_gets_it_all_later(team, kthulu, server):
    team.awake.clear()
    assert kthulu("-p", "Go", "--base-url", server.url).stdout == "Done.\n"
    assert outbox.entries(team.url) and not team.logs()
    team.awake.set()
    eventually(
        lambda: not outbox.entries(team.url) and not locks.is_held(outbox.lock_path(team.url)), 60
    )
    [(id, data)] = team.logs().items()
    assert data == log_path(id).read_bytes()


async def test_it_catches_up_on_sessions_sub_agents_and_ratings(team, by_hand, opened, server):
    written("older", log("older"))
    server.will(call("Agent", prompt="Look", subagent_type="explore"), "Found.", "Done.")
    async with opened() as session:
        await session.submit("One")
        await asyncio.to_thread(team.courier().round)
        assert len((await team.store.session(session.id)).agents) == 1
        team.status = 503
        await session.submit("Two")
    rating = annotations.rate(log_path(session.id), Rating(5, 4, 3, 2))
    pauses = []
    assert not await asyncio.to_thread(team.courier().work, pauses.append)
    assert pauses[0] < pauses[-1] == 10
    assert findings(push_feature, team.folder)[0][0] is False

    team.status, team.losses = 200, [None]
    assert await asyncio.to_thread(team.courier().work, pauses.append)
    assert team.logs() == {session.id: log_path(session.id).read_bytes()}
    assert (await team.store.session(session.id)).rating == rating
    assert (team.losses, outbox.entries(team.url), outbox.last_failure(team.url)) == ([], [], None)


async def test_a_refused_token_is_said_once(team, by_hand, opened, monkeypatch):
    monkeypatch.setenv("KTHULU_PUSH_TOKEN", "wrong")
    async with opened() as session:
        await session.submit("One")
        assert not await asyncio.to_thread(team.courier("wrong").work)
        await session.submit("Two")
        await session.submit("Three")
    said = [e.text for e in session.state.events if isinstance(e, Notice) and "pushed" in e.text]
    assert len(said) == 1 and "refused the token" in said[0]


@pytest.mark.parametrize(
    "theirs", [log("s1", cwd="/theirs"), log("s1", "A copy, taken further")], ids=["other", "fork"]
)
def test_two_machines_have_one_id(team, theirs):
    asyncio.run(team.store.ingest(whole("s1", theirs)))
    mine = written("s1", log("s1")).read_bytes()
    assert "1 sent, 0 already" in sessions("--push", "--all")
    assert "0 sent, 1 already" in sessions("--push", "s1")
    assert team.logs() == {"s1": theirs, session_files.alias("s1"): mine}
    sessions("--delete", "s1")
    assert team.logs() == {"s1": theirs}


def test_deleting_reaches_the_team_even_after_an_outage(team, by_hand):
    for id in ("s1", "s2"):
        written(id, log(id))
    sessions("--push", "--all")
    asyncio.run(team.store.delete("s2"))
    assert "1 deleted there" in sessions("--push", "--all")
    team.status = 503
    assert "deleted at the next push" in sessions("--delete", "s1")
    with pytest.raises(KthuluError, match="Nothing is lost"):
        sessions("--push")
    assert not log_path("s1").exists() and list(team.logs()) == ["s1"]
    team.status = 200
    sessions("--push")
    assert team.logs() == {}


def test_a_server_that_lost_its_data_is_sent_it_again(team, monkeypatch):
    monkeypatch.setattr(session_files, "BATCH_BYTES", 300)
    data = written("s1", log("s1", turns=2)).read_bytes()
    for number in range(2):
        team.courier().push("s1")
        assert team.logs() == {"s1": data}
        team.store = new_store(team.folder / str(number))


async def test_an_untrusted_repository_cannot_have_sessions_pushed(
    team, by_hand, opened, project, home, monkeypatch
):
    monkeypatch.delenv("KTHULU_PUSH_URL")
    (project / ".kthulu").mkdir()
    (project / ".kthulu/config.toml").write_text(f'service.push_url = "{team.url}"')
    for trust in (False, True):
        async with opened(trust=trust) as session:
            await session.submit("Go")
        assert (home / "outbox").exists() == trust


def test_nothing_of_it_is_imported_when_it_is_off():
    script = "import sys, kthulu.app.session; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"kthulu.store.push", "kthulu.store.outbox", "kthulu.store.metrics"}.isdisjoint(loaded)


def test_addresses_as_people_write_them():
    for typed in (" team:3780 ", "http://TEAM:3780/api/", "http://team:3780/#token=x"):
        assert TeamServer.at(typed, "t\n") == TeamServer("http://team:3780", "t")
    for typed, token in (("ftp://team", "t"), ("team:x", "t"), ("me:pw@team", "t"), ("team", None)):
        with pytest.raises(UsageError, match=r"service\.push_"):
            TeamServer.at(typed, token)
