"""A served env written from docs/serving.md alone, with nothing but the standard library.

It shows [process id, episode, step, last action], pays 1, and terminates after six steps.
Given a number N, it kills itself at its Nth step request, or hangs there if N is negative.
"""

import itertools
import json
import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FATAL_STEP = int(sys.argv[1]) if sys.argv[1:] else 0
GROUP = {
    "observation_space": {"type": "Box", "shape": [4], "low": 0, "high": None},
    "action_space": {"type": "Discrete", "n": 3},
}
sessions, episodes, steps = {}, itertools.count(), itertools.count(1)


def answer(method, path, body):
    if not path:
        name = os.urandom(8).hex()
        sessions[name] = [None] * body["copies"]
        return {"session": name, "groups": [GROUP]}
    copies = sessions[path[0]]
    if method == "DELETE":
        del sessions[path[0]]
        return {}
    if path[1] == "reset":
        scenarios = body.get("scenarios") or [{}] * len(body["copies"])
        for copy, scenario in zip(body["copies"], scenarios, strict=True):
            copies[copy] = [os.getpid(), next(episodes), scenario.get("start", 0), 0]
        return {"observation": [copies[copy] for copy in body["copies"]]}
    if next(steps) == abs(FATAL_STEP):
        time.sleep(600 * (FATAL_STEP < 0))
        os.kill(os.getpid(), signal.SIGKILL)
    for copy, action in zip(copies, body["action"], strict=True):
        copy[2:] = copy[2] + 1, action
    return {
        "observation": copies,
        "reward": [1] * len(copies),
        "terminated": [copy[2] == 6 for copy in copies],
        "truncated": [False] * len(copies),
    }


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.split("/")[3:]
        is_known = not path or path[0] in sessions
        content = json.dumps(answer(self.command, path, body) if is_known else {}).encode()
        self.send_response(200 if is_known else 404)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = respond  # noqa: N815

    def log_message(self, *args):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["TORCHRL_EXT_PORT"])), Handler)
print(server.server_port, flush=True)
server.serve_forever()
