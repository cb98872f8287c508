"""Runs a command with a stand-in for the model, whose replies are fixed. The recordings here were made with it:

cd scripts/briefing && python stand_in.py relevo record app.py
"""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOTES = {
    "costs": "Rent falls by a fifth, but the move itself takes six months of that saving.",
    "risks": "The quay floods most winters, and no insurer will cover the stock.",
    "customers": "Footfall doubles in summer, mostly from visitors off the ferry.",
}
BRIEFING = "The harbour is cheaper and busier, but do not move until the stock can be insured."


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = NOTES.get(request["messages"][-1]["content"].split()[-1], BRIEFING)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        body = json.dumps({"object": "chat.completion", "model": "stand-in", "choices": [choice]}).encode()
        time.sleep(0.2)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "OPENAI_API_KEY": "none"}
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | settings).returncode)
