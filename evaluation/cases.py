"""A request with what a right answer to it holds, and the verdict on an answer."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from toolgen_kit.records.model import Call, Message

Verdict = Literal[
    "right", "no call", "bad call", "wrong function", "wrong arguments", "unwanted call", "wrong text", "too long"
]


class Expected(Struct, frozen=True):
    name: str
    accepts: Callable[[dict[str, Any]], bool]


class Case(Struct, frozen=True):
    id: str
    request: dict[str, Any]
    calls: tuple[Expected, ...]
    """In any order. Without any, the right answer has no call."""
    says: str = ""
    """A pattern that the answer's text must contain."""


def judge(case: Case, reply: Message | None) -> Verdict:
    """`reply` is None where the model tried a call that could not be read."""
    offered = {tool["function"]["name"] for tool in case.request.get("tools", ())}
    if not case.calls:
        if reply is None or reply.calls:
            return "unwanted call"
        return "right" if re.search(case.says, reply.content, re.IGNORECASE) else "wrong text"
    if reply is None or any(call.name not in offered for call in reply.calls):
        return "bad call"
    if not reply.calls:
        return "no call"
    if Counter(call.name for call in reply.calls) != Counter(call.name for call in case.calls):
        return "wrong function"
    return "right" if _pair_off(case.calls, reply.calls) else "wrong arguments"


def _pair_off(expected: Sequence[Expected], calls: Sequence[Call]) -> bool:
    """Whether each expected call can have a call of its own. One call may suit several, so a pairing can be undone."""
    taken: dict[int, Expected] = {}

    def place(wanted: Expected, tried: set[int]) -> bool:
        for at, call in enumerate(calls):
            if at not in tried and call.name == wanted.name and wanted.accepts(call.arguments):
                tried.add(at)
                if at not in taken or place(taken[at], tried):
                    taken[at] = wanted
                    return True
        return False

    return all(place(wanted, set()) for wanted in expected)
