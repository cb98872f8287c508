"""Scripted models, so that the examples need no key. Importing this turns the frameworks' telemetry off.

A script is a function from the conversation so far, as text, to a final answer or a list of (tool, arguments).
"""

import json
import os
import tempfile
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", PYDANTIC_AI_NO_BANNER="1", DO_NOT_TRACK="1")
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1")


def investigator(seen):
    """Reads the log, confirms what it shows, opens a ticket and confirms that. It skips what it finds done."""

    def is_open(key):
        settled = (f"Recorded {key}", f"Confirmed [{key}]", f"Discarded [{key}]", f"{key} does not stand")
        return not any(sign in seen for sign in settled)

    if is_open("slow-db"):
        finding = {"key": "slow-db", "text": "The orders query takes 9 s", "because": ["log:checkout"]}
        return [("relevo_confirm", finding) if "took 9 s" in seen else ("read_log", {"service": "checkout"})]
    if is_open("ticket"):
        finding = {"key": "ticket", "text": "The slow query is filed as OPS-1"}
        return [("relevo_confirm", finding) if "OPS-1" in seen else ("open_ticket", {"title": "Slow orders query"})]
    return "The orders query is slow, and a ticket is open."


def pydantic_ai_model(script=investigator):
    from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, info):
        turn = script(ModelMessagesTypeAdapter.dump_json(messages).decode())
        return ModelResponse([TextPart(turn)] if isinstance(turn, str) else [ToolCallPart(*use) for use in turn])

    return FunctionModel(respond)


def openai_agents_model(script=investigator):
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

    from agents import Model, ModelResponse, Usage

    def call(tool, arguments):
        return ResponseFunctionToolCall(
            type="function_call", name=tool, arguments=json.dumps(arguments), call_id=uuid.uuid4().hex
        )

    def message(text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return ResponseOutputMessage(
            type="message", id=uuid.uuid4().hex, role="assistant", status="completed", content=content
        )

    class Scripted(Model):
        async def get_response(self, system_instructions, input, *args, **options):
            turn = script(json.dumps(input))
            output = [message(turn)] if isinstance(turn, str) else [call(*use) for use in turn]
            return ModelResponse(output, Usage(), None)

        def stream_response(self, *args, **options):
            raise NotImplementedError("this model does not stream")

    return Scripted()


def langchain_model(script=investigator):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *args, **options):
            turn = script("\n".join(message.text for message in messages))
            if isinstance(turn, str):
                return ChatResult(generations=[ChatGeneration(message=AIMessage(turn))])
            calls = [{"name": tool, "args": arguments, "id": uuid.uuid4().hex} for tool, arguments in turn]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    return Scripted(messages=iter(()))


@contextmanager
def claude_api(script=investigator):
    """Serves the Messages API on loopback, and replaces this process's whole environment while it does.

    The SDK hands the environment on to Claude Code, which would otherwise find your own keys, settings and sessions.
    """
    import claude_agent_sdk

    if not any(Path(claude_agent_sdk.__file__).parent.glob("_bundled/claude*")):
        raise SystemExit("this build of claude-agent-sdk bundles no Claude Code; install it from a wheel")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Messages) as server, tempfile.TemporaryDirectory() as folder:
        server.script = script
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        isolated = dict.fromkeys(("HOME", "CLAUDE_CONFIG_DIR", "TMPDIR"), folder) | {
            "PATH": os.defpath,
            "ANTHROPIC_API_KEY": "dummy-key",
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }
        try:
            with mock.patch.dict(os.environ, isolated, clear=True):
                yield
        finally:
            server.shutdown()


class _Messages(BaseHTTPRequestHandler):
    """It never streams, so Claude Code falls back on plain requests."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        turn = self.server.script(json.dumps(request["messages"]))
        if isinstance(turn, str):
            content, stop = [{"type": "text", "text": turn}], "end_turn"
        else:
            names = {tool["name"].rpartition("__")[2]: tool["name"] for tool in request["tools"]}
            uses = [{"name": names[tool], "input": arguments} for tool, arguments in turn]
            content, stop = [{"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", **use} for use in uses], "tool_use"
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": request["model"]}
        message |= {"content": content, "stop_reason": stop, "usage": {"input_tokens": 100, "output_tokens": 10}}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(message).encode())

    def log_message(self, *args):
        pass
