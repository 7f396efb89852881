"""A loopback backend that says what a test tells it to, for the replies that no small model gives on demand."""

import json

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}


class Scripted:
    def __init__(self):
        models = Route("/v1/models", lambda _: JSONResponse({"data": [{"id": "scripted"}]}))
        self.app = Starlette(routes=[models, Route("/v1/chat/completions", self._complete, methods=["POST"])])
        self.say("")

    def say(self, *replies, finish="stop", piece=1):
        """Each reply is a text, a response, or a function from the request to a text. The last one is repeated."""
        self._replies, self._finish, self._piece = list(replies), finish, piece
        self.requests, self.keys = [], []

    async def _complete(self, http):
        self.requests.append(request := await http.json())
        self.keys.append(http.headers.get("authorization"))
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        if isinstance(reply, Response):
            return reply
        text = reply(request) if callable(reply) else reply
        if not request.get("stream"):
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": self._finish}
            return JSONResponse({"choices": [choice], "usage": USAGE})
        pieces = (text[at : at + self._piece] for at in range(0, len(text), self._piece))
        chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
        chunks += [{"choices": [{"delta": {}, "finish_reason": self._finish}]}, {"choices": [], "usage": USAGE}]
        lines = [f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n" for chunk in chunks]
        return StreamingResponse(iter([*lines, "data: [DONE]\n\n"]))
