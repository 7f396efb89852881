"""A writer for `synth` that takes no time: a local server that builds each answer from the words of its prompt."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_VALUES = {"string": "Oslo", "boolean": True, "array": [], "object": {}}


def _answer(case: dict[str, Any], seed: int) -> str:
    """Return every field that any task reads. Most of these answers pass the kit's checks."""
    tool = case.get("tool") or case.get("function") or case.get("first", "")
    job = " ".join(tool.partition(":")[2].lower().split()[:15])
    kinds = case.get("required") or {name: each.get("type") for name, each in case.get("parameters", {}).items()}
    arguments = {name: _VALUES.get(str(kind), 2) for name, kind in kinds.items()} if isinstance(kinds, dict) else {}
    request = f"For order {seed} in Oslo, I want you to {job} 2 times"
    fields = {label: f"{label} wish: {request}" for label in ("Short", "Question", "Long", "Indirect")}
    if "function" in case:
        fields = {"Arguments": json.dumps(arguments), "Request": request}
    elif "first" in case or "similar" in case:
        fields = {"Request": request}
    elif "arguments" in case:
        fields = {"Result": '{"status": "done"}'}
    elif "request" in case:
        fields = {"Thought": "I know what to do."}
        fields |= {"Arguments": json.dumps(arguments)} if tool else {"Answer": "It is done."}
    return "\n".join(f"{label}: {text}" for label, text in fields.items())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send({"data": [{"id": "instant"}]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {
            "role": "assistant",
            "content": _answer(json.loads(request["messages"][-1]["content"]), request["seed"]),
        }
        self._send({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})

    def _send(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def instant_writer() -> Iterator[str]:
    """Serve on a free loopback port, and yield the URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
