"""Generate with another OpenAI-compatible server, which is sent plain turns and needs to know nothing of tools."""

import re
from collections.abc import Generator
from contextlib import closing
from typing import Any

from msgspec.structs import asdict

from toolgen_kit.inference.endpoint import Completion, Endpoint
from toolgen_kit.inference.engine import ApiError, Ending, Job, Sampling
from toolgen_kit.records.tags import ANY_CALL, OPEN

# The backend tokenizes these as the template's own even inside a text. A zero-width space keeps them text.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c]|/?s>|(?:start|end)_of_turn>|[be]os>)|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_[A-Z]+|AVAILABLE_TOOLS)\])"
)
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}  # vLLM's; llama.cpp needs no telling
_UNSET = asdict(Sampling(max_tokens=0, temperature=-1))
_BAD_REQUEST = (400, 413, 422)


class Backend:
    slots = 256

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self.name = endpoint, endpoint.model

    def generate(self, job: Job) -> Generator[str | Ending]:
        messages = [
            {"role": turn.role, "content": _CONTROL_TOKEN.sub("\\g<0>\u200b", turn.content)} for turn in job.turns
        ]
        # Only what was asked for: LLaMA-Factory fails on a `presence_penalty` of 0.
        request = {key: value for key, value in asdict(job.sampling).items() if value != _UNSET[key]}
        request["messages"] = messages
        try:
            if job.openings:
                yield from self._forced(request, job.openings)
            elif job.stream:
                yield from self._streamed(request)
            else:
                yield from _whole(self._endpoint.complete(request))
        except ApiError as error:
            if error.status in (401, 403):  # its message may quote the backend's key, and the client's is not at fault
                raise ApiError(502, "the backend refused this server's key") from None
            status = error.status if error.status in (*_BAD_REQUEST, 429) else 502
            raise ApiError(status, str(error), error.code) from None

    def _forced(self, request: dict[str, Any], openings: tuple[str, ...]) -> tuple[str, Ending]:
        """Have the backend go on from the start of a call. One that refuses to is asked for the call in words."""
        *history, last = request["messages"]
        opening = openings[0] if len(openings) == 1 else ANY_CALL
        begun = {"messages": [*history, last, {"role": "assistant", "content": opening}], **_CONTINUE}
        try:
            text, ending = _whole(self._endpoint.complete(request | begun))
        except ApiError as error:
            if error.status not in _BAD_REQUEST:
                raise
            asked = last | {"content": f"{last['content']}\n\nReply with a function call.".lstrip()}
            return _whole(self._endpoint.complete(request | {"messages": [*history, asked]}))
        return text if OPEN in text[: len(opening)] else opening + text, ending

    def _streamed(self, request: dict[str, Any]) -> Generator[str | Ending]:
        reason = usage = None
        with closing(self._endpoint.stream(request)) as chunks:
            for chunk in chunks:
                usage = chunk.usage or usage
                for choice in chunk.choices:
                    reason = choice.finish_reason or reason
                    yield (choice.delta and choice.delta.content) or ""
        if reason is None:
            raise ApiError(502, "the backend's stream broke off")
        yield Ending(reason == "length", usage)


def _whole(completion: Completion) -> tuple[str, Ending]:
    choice = completion.choices[0]
    return choice.message.text() if choice.message else "", Ending(choice.finish_reason == "length", completion.usage)
