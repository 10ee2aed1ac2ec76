"""`kthulu serve`, as the installed command or as a worker in the test's own event loop."""

import asyncio
import json
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace
from urllib.parse import unquote

import httpx2

from kthulu.config.load import load
from kthulu.runtime.sockets import listen
from kthulu.runtime.tokens import api_token
from tests.support.machine import KTHULU


def _client(kind, url, token):
    headers = {"Authorization": f"Bearer {token}"}
    return kind(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


@contextmanager
def served(folder, *arguments):
    """Gives `url`, `token`, `link`, `http` and `process`; afterwards `output` too."""
    with tempfile.TemporaryFile("w+") as errors:
        command = [KTHULU, "serve", "--port", "0", *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, text=True
        )
        api = SimpleNamespace(process=process)
        try:
            api.link = process.stdout.readline().strip().removeprefix("Open ")
            assert api.link, (errors.seek(0), errors.read())
            api.url, _, token = api.link.partition("/#token=")
            api.token = unquote(token)
            with _client(httpx2.Client, api.url, api.token) as api.http:
                yield api
        finally:
            process.terminate()
            try:
                said = process.communicate(timeout=60)[0]
            finally:
                process.kill()
        errors.seek(0)
        api.output = said + errors.read()
        assert "Traceback" not in api.output, api.output


@asynccontextmanager
async def worker(folder, base_url=None):
    """Two of them are to each other what two processes are: they share only files and servers."""
    from kthulu.api.options import ServeOptions
    from kthulu.api.server import ApiServer
    from kthulu.api.service import open_service

    settings = load(folder, {"base_url": base_url}).settings
    options = ServeOptions(folders=(str(folder),), base_url=base_url)
    with listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with open_service(options, settings) as service:
            server = ApiServer(service)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                async with _client(httpx2.AsyncClient, url, api_token()) as http:
                    yield Api(url, http, service, server)
            finally:
                server.stop()
                await serving


class Api:
    def __init__(self, url, http, service, server):
        self.url, self.http, self.service, self.server = url, http, service, server

    async def ask(self, method, path, status=200, **more):
        """The answer, which must have that status. Of a refusal, its message."""
        path = path if path.startswith("/") else f"/api/{path}"
        response = await self.http.request(method, path, **more)
        assert response.status_code == status, response.text
        found = response.json() if response.content else None
        return found["error"]["message"] if found and "error" in found else found

    async def get(self, path, status=200, /, **params):
        return await self.ask("GET", path, status, params=params)

    async def post(self, path, status, /, **body):
        return await self.ask("POST", path, status, json=body)

    async def start(self, prompt="Go.", **more):
        return (await self.post("sessions", 201, prompt=prompt, **more))["id"]

    async def when(self, id, state):
        """The session, once it is in that state."""

        async def look():
            found = await self.get(f"sessions/{id}", limit=1000)
            return found["live"]["state"] == state and found

        return await soon(look)

    @asynccontextmanager
    async def stream(self, id, headers=None, **params):
        path = f"/api/sessions/{id}/stream"
        async with self.http.stream("GET", path, headers=headers, params=params) as response:
            assert response.status_code == 200, await response.aread()
            yield Stream(response)


class Stream:
    def __init__(self, response):
        self.seen, self.ids = [], []
        self._lines = response.aiter_lines()

    async def until(self, type=None, **fields):
        """Reads up to such a message or, with no type, to the end."""
        async with asyncio.timeout(60):
            async for line in self._lines:
                if line.startswith("id: "):
                    self.ids.append(int(line[4:]))
                elif line.startswith("data: "):
                    self.seen.append(message := json.loads(line[6:]))
                    if message["type"] == type and fields.items() <= message.items():
                        return message
        assert type is None, f"it ended before {type}: {self.seen}"
        return None


async def soon(condition, seconds=60):
    """`condition` may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if result := (await result if asyncio.iscoroutine(result) else result):
            return result
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.02)
