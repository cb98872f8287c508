"""A scripted Messages API on loopback, and the isolation in which the real Claude Code CLI runs against it.

    with MockAPI() as api:
        api.script(use("Read", file_path="a.py"), say("It prints a greeting."))
        env = isolated_environment(tmp_path, api)
        subprocess.run(["claude", "-p", "Read a.py"], env=env, cwd=project)
        assert "greeting" in api.last_request_text()

Only the binary that claude-agent-sdk bundles is ever run. The SDK merges its `env` over the process's own, so a test
that drives it in process must first make `os.environ` equal to the isolated one: see `enter`.
"""

import importlib.util
import json
import os
import sys
import threading
import uuid
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 403: "permission_error"}
_ERROR_TYPES |= {429: "rate_limit_error", 529: "overloaded_error"}


@dataclass
class Reply:
    """One answer to a model request. `a + b` puts the blocks of both in one message, as parallel calls are."""

    blocks: list = field(default_factory=list)
    status: int = 200
    message: str = ""
    headers: dict = field(default_factory=dict)
    stalls: bool = False
    input_tokens: int = 100
    stop_reason: str | None = None
    is_cut: bool = False
    """Its stream ends before the message does."""

    def __add__(self, other):
        return Reply(self.blocks + other.blocks, stalls=other.stalls, input_tokens=self.input_tokens)


def say(text, input_tokens=100, **ending):
    return Reply([{"type": "text", "text": text}], input_tokens=input_tokens, **ending)


def use(tool, /, **arguments):
    return Reply([{"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": tool, "input": arguments}])


def fail(status, message="scripted failure", retry_after=None):
    return Reply(status=status, message=message, headers={"retry-after": str(retry_after)} if retry_after else {})


def stall(text="Let me"):
    """Streams `text`, then nothing more until the mock closes."""
    return Reply(say(text).blocks, stalls=True)


class MockAPI:
    """Answers each model request with the next scripted reply, and with "Done." when there is none."""

    def __init__(self):
        self.requests = []
        """The body of every request to /v1/messages, in order."""
        self.stalled = threading.Event()
        self.closing = threading.Event()
        self._scripts = {}
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies, when=""):
        """Queues replies, each a Reply or a function from the request's body to one.

        With `when`, they go only to conversations whose first message holds that text, such as a subagent's.
        """
        self._scripts.setdefault(when, deque()).extend(replies)

    def last_request_text(self):
        """All that the model was last sent, system prompt included, as one string to search."""
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def reply_to(self, body):
        opening = json.dumps(body["messages"][0], ensure_ascii=False)
        with self._lock:
            self.requests.append(body)
            queue = self._scripts.get(max((when for when in self._scripts if when in opening), key=len, default=""))
            reply = queue.popleft() if queue else say("Done.")
        return reply(body) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        try:
            if path == "/v1/messages":
                self._answer(body, self.server.api.reply_to(body))
            elif path == "/v1/messages/count_tokens":
                self._send_json(200, {"input_tokens": 100})
            else:
                self.send_error(404)
        except ConnectionError:
            pass  # The client was cancelled, which some tests intend.

    def log_message(self, *_):
        pass

    def _answer(self, body, reply):
        if reply.status != 200:
            error = {"type": _ERROR_TYPES.get(reply.status, "api_error"), "message": reply.message}
            self._send_json(reply.status, {"type": "error", "error": error}, reply.headers)
        elif body.get("stream"):
            self._stream(_message(body, reply), reply)
        else:
            self._send_json(200, _message(body, reply))

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, status, document, headers=()):
        data = json.dumps(document).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(data)), **dict(headers)})
        self.wfile.write(data)

    def _stream(self, message, reply):
        self._begin(200, {"content-type": "text/event-stream"})
        events = list(_events(message))
        for event in events[:-3] if reply.stalls or reply.is_cut else events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
        if reply.stalls:
            self.server.api.stalled.set()
            self.server.api.closing.wait()


def _message(body, reply):
    uses_tool = any(block["type"] == "tool_use" for block in reply.blocks)
    return {
        "id": f"msg_{uuid.uuid4().hex[:24]}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": reply.blocks,
        "stop_reason": reply.stop_reason or ("tool_use" if uses_tool else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": 10},
    }


def _events(message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


def bundled_cli():
    """The path of the binary inside claude-agent-sdk. Skips the test if there is none."""
    spec = importlib.util.find_spec("claude_agent_sdk")
    binary = Path(spec.origin).parent / "_bundled" / "claude" if spec else None
    if binary is None or not binary.is_file():
        pytest.skip("needs the Claude Code binary that claude-agent-sdk bundles: pip install '.[claude]'")
    return binary


def isolated_environment(folder, api):
    """A whole environment, kept under `folder`, in which `claude` is the bundled binary and talks only to `api`."""
    home, config, temporary, programs = (Path(folder, name) for name in ("home", "config", "tmp", "bin"))
    for path in (home, config, temporary, programs):
        path.mkdir(parents=True, exist_ok=True)
    if not (programs / "claude").exists():
        (programs / "claude").symlink_to(bundled_cli())
    return {
        "PATH": os.pathsep.join([str(programs), str(Path(sys.executable).parent), "/usr/bin", "/bin"]),
        "HOME": str(home),
        "CLAUDE_CONFIG_DIR": str(config),
        "TMPDIR": str(temporary),
        "ANTHROPIC_API_KEY": "dummy-key",
        "ANTHROPIC_BASE_URL": api.url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }


def enter(environment, monkeypatch):
    """Makes `environment` the whole of this process's own, until the test ends."""
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
