"""Recording small programs. They use only urllib, which makes their replays quick."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mock_providers import MockProvider, say, use

PRELUDE = """
import asyncio, json, os, sys, time, urllib.request, uuid
from concurrent.futures import ThreadPoolExecutor

def send(url, data=None, timeout=30, **headers):
    body = data and json.dumps(data).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", **headers})
    return urllib.request.urlopen(request, timeout=timeout)

def shop(path, data=None, **options):
    return send(os.environ["SHOP_URL"] + path, data, **options).read().decode()

def chat(text, role="You help.", messages=(), **more):
    messages = [{"role": "system", "content": role}, {"role": "user", "content": text}, *messages]
    return send(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"model": "m", "messages": messages, **more})

def choice(*args, **more):
    return json.load(chat(*args, **more))["choices"][0]

def ask(*args, **more):
    got = choice(*args, **more)
    if got["finish_reason"] != "stop":
        raise OSError("cut short")
    return got["message"]["content"]

TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]
"""


def reply(request):
    if request.get("tools") and request["messages"][-1]["role"] == "user":
        return use("stock", item="red bicycles")
    marks = hashlib.sha256(json.dumps(request["messages"]).encode()).hexdigest()
    text = f"Point {marks[:5]} follows from {marks[5:10]} and also from {marks[10:15]} alone."
    return say(f"```{json.dumps({'why': text})}```" if request["messages"][1]["content"].endswith("JSON") else text)


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"left": "three in the warehouse"}')

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves a program as app.py, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    return lambda source: Path("app.py").write_text(PRELUDE + source)


@pytest.fixture
def record(write):
    """Saves a program and records it. The servers are gone afterwards."""

    def record(source, target=("app.py",)):
        write(source)
        with MockProvider(*[reply] * 100) as model, ThreadingHTTPServer(("127.0.0.1", 0), Shop) as shop:
            threading.Thread(target=shop.serve_forever, args=(0.01,), daemon=True).start()
            urls = {"OPENAI_BASE_URL": f"{model.url}/v1", "SHOP_URL": f"http://127.0.0.1:{shop.server_port}"}
            command = [sys.executable, "-m", "relevo", "record", *target]
            done = subprocess.run(command, env=os.environ | urls, capture_output=True, text=True)
            shop.shutdown()
        assert done.returncode == 0, done.stderr
        return done.stdout

    return record
