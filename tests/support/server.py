"""A model server that says what a test tells it to, and keeps what it was asked."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "qwen3-coder-next"
YES_OR_NO = (
    "fix_requested",
    "failure_requested",
    "test_change_requested",
    "attempt_complete",
)


@dataclass
class Answer:
    """`parts` are frames (dicts), raw bytes, or functions to call between them, say to wait."""

    parts: list = field(default_factory=list)
    status: int = 200


def frame(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def say(text, finish="stop", size=7):
    pieces = [frame(content=text[at : at + size]) for at in range(0, len(text), size)]
    return Answer([*pieces, frame(finish)])


def call(name, /, **arguments):
    return calls((name, arguments))


def calls(*pairs, text=""):
    made = [
        {"index": n, "id": f"call_{n}", "function": {"name": name, "arguments": json.dumps(args)}}
        for n, (name, args) in enumerate(pairs)
    ]
    frames = [frame(tool_calls=[each]) for each in made]
    return Answer([frame(content=text), *frames, frame("tool_calls")])


def refuse(status, message):
    return Answer([json.dumps({"error": {"message": message}}).encode()], status)


class Server:
    """`script` holds Answers, strings, or functions from a request's body to either."""

    def __init__(self, window=32_768):
        self.window = window
        self.script = []
        self.otherwise = "Done."
        self.requests = []
        self.intent = dict.fromkeys(YES_OR_NO, "no")
        self.intent |= {"why_unchanged": "not_needed", "tests_now": "run"}
        """The answers to verification's questions, which are not in `requests`."""
        self.action = {"action": "edit", "target": []}
        """A small model's answer to what a prompt asks for. Nor are those questions there."""
        self.kind = "order"
        self.received = []
        self.headers = []
        self.routes = {}
        """JSON for other paths; it may replace /v1/models."""
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *answers):
        self.script += answers
        return self

    def results(self):
        """The tool results in the last request."""
        return [m["content"] for m in self.requests[-1]["messages"] if m["role"] == "tool"]

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, body):
        models = {"data": [{"id": MODEL, "max_model_len": self.window}]}
        routes = {"/v1/models": models} | self.routes
        if path in routes:
            found = routes[path]() if callable(routes[path]) else routes[path]
            return found if isinstance(found, Answer) else Answer([json.dumps(found).encode()])
        if body is None or path not in ("/v1/chat/completions", "/api/chat"):
            return refuse(404, "not found")
        self.received.append(body)
        for question, answer in self.intent.items():
            text = json.dumps({question: answer})
            if f'"{question}"' in json.dumps(body.get("response_format")):
                return say(text)
            if f'"{question}"' in json.dumps(body.get("format")):  # Ollama's own API
                reply = {"message": {"content": text}, "done": True, "done_reason": "stop"}
                return Answer([json.dumps(reply).encode() + b"\n"])
        if self.action and '"remark"' in (schema := json.dumps(body.get("response_format"))):
            return say(json.dumps(self.action if "anyOf" in schema else {"kind": self.kind}))
        self.requests.append(body)
        tokens = len(json.dumps(body["messages"] + body.get("tools", []))) // 4
        if tokens + body.get("max_tokens", 0) > self.window:
            return refuse(400, f"This model's maximum context length is {self.window} tokens.")
        answer = self.script.pop(0) if self.script else self.otherwise
        answer = answer(body) if callable(answer) else answer
        answer = say(answer) if isinstance(answer, str) else answer
        if answer.status != 200 or path == "/api/chat":
            return answer
        usage = {"prompt_tokens": tokens, "completion_tokens": len(answer.parts)}
        return Answer([*answer.parts, {"choices": [], "usage": usage}, b"data: [DONE]\n\n"])


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(None)

    def do_POST(self):
        self._reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _reply(self, body):
        self.server.owner.headers.append(dict(self.headers))
        answer = self.server.owner.answer(self.path.partition("?")[0], body)
        with suppress(ConnectionError):
            self.send_response(answer.status)
            self.end_headers()
            for part in answer.parts:
                if callable(part):
                    part()
                elif isinstance(part, bytes):
                    self.wfile.write(part)
                else:
                    self.wfile.write(f"data: {json.dumps(part)}\n\n".encode())

    def log_message(self, *_):
        pass
