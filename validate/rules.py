"""What a record must keep to beyond its schema."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

from toolgen_kit.records import toolgen
from toolgen_kit.records.dialogue import order_faults
from toolgen_kit.records.errors import DataError
from toolgen_kit.records.files import decode
from toolgen_kit.records.model import Turn


def record_faults(turns: Sequence[Turn], tokens: Container[str] | None, stage: str | None) -> Iterator[str]:
    """`stage` is given for a file of a data folder, which promises more than ToolGen's published files do."""
    yield from order_faults(turns)
    if not any(turn.loss for turn in turns):
        yield "no turn has loss: true, so nothing would be trained; mark the target, or remove the record"
    named = dict(toolgen.tool_tokens(turns))
    for index, turn in enumerate(turns):
        fault = None
        if index in named:
            if tokens is not None and turn.content not in tokens:
                fault = f"names {turn.content!r}, which is not in the token list; correct it, or add it there"
        elif not (turn.loss and turn.role == "assistant"):
            continue
        elif toolgen.asks_input(turns, index - 1):
            fault = _arguments_fault(turns, index, strict=stage is not None)
        elif not turn.content.strip():
            fault = "is trained but blank; fill it, or set loss to false"
        elif stage in ("memorization", "retrieval") or (tokens is not None and turns[index - 1] == toolgen.ASK_ACTION):
            fault = f"should be a tool token but is {turn.content[:60]!r}; put the token there, and nothing else"
        if fault:
            yield f"turn {index + 1} {fault}"


def _arguments_fault(turns: Sequence[Turn], index: int, *, strict: bool) -> str | None:
    try:
        arguments = decode(turns[index].content, dict[str, Any])
    except DataError:
        return "is trained, but its arguments are not a JSON object; correct them, or set loss to false"
    if not strict:
        return None
    documentation = toolgen.parse_documentation(turns[index - 1].content)
    if documentation is None or documentation.name != turns[index - 2].content:
        return f"follows a turn that is not the documentation of {turns[index - 2].content[:60]!r}; convert again"
    if fault := documentation.argument_fault(arguments):
        return f"disobeys its documentation ({fault[0]} {fault[1]!r}); correct it, or set loss to false"
    return None
