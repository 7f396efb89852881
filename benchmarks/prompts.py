"""Prompts that may get an untrained model to call functions. Each changes a chat request. They are model-written."""

import json
from collections.abc import Callable
from typing import Any

from toolgen_kit.records.model import Call
from toolgen_kit.records.tags import write_reply

Request = dict[str, Any]

_FUNCTION = {
    "name": "set_timer",
    "description": "Start a kitchen timer",
    "parameters": {"type": "object", "properties": {"minutes": {"type": "integer"}}, "required": ["minutes"]},
}
_EXAMPLES = {
    "Paint my fence green.": [],
    "Start two timers, for 3 and for 40 minutes.": [{"minutes": 3}, {"minutes": 40}],
    "Time my tea for 5 minutes.": [{"minutes": 5}],
}
_REFUSAL = "I have no function for that."


def _examples_in_system_prompt(request: Request) -> Request:
    lines = ["Reply with a call if a function fits the request, and else say that none does. Examples:"]
    for query, calls in _EXAMPLES.items():
        reply = write_reply("", (Call("set_timer", arguments) for arguments in calls)) or _REFUSAL
        lines += [f"User: {query}", f"Assistant: {reply}"]
    return request | {"messages": [{"role": "system", "content": "\n".join(lines)}, *request["messages"]]}


def _examples_as_turns(request: Request) -> Request:
    turns: list[dict[str, Any]] = []
    for query, calls in _EXAMPLES.items():
        functions = ({"name": "set_timer", "arguments": json.dumps(arguments)} for arguments in calls)
        made = [{"id": f"call{at}", "type": "function", "function": each} for at, each in enumerate(functions)]
        turns.append({"role": "user", "content": query})
        turns.append({"role": "assistant", **({"tool_calls": made} if made else {"content": _REFUSAL})})
        turns += [{"role": "tool", "tool_call_id": call["id"], "content": "{}"} for call in made]
    system = [message for message in request["messages"] if message["role"] == "system"]
    messages = [*system, *turns, *request["messages"][len(system) :]]
    return request | {"messages": messages, "tools": [{"type": "function", "function": _FUNCTION}, *request["tools"]]}


def _forced_call(request: Request) -> Request:
    return {"tool_choice": "required"} | request


PROMPTS: dict[str, Callable[[Request], Request]] = {
    "the kit's": dict,
    "with examples in the system prompt": _examples_in_system_prompt,
    "with examples as earlier turns": _examples_as_turns,
    "with a forced call": _forced_call,
    "with examples as earlier turns, and a forced call": lambda request: _forced_call(_examples_as_turns(request)),
}
