"""The names by which ToolBench's agents know APIs and their arguments."""

import re

from toolgen_kit.records.model import Tool

MAX_FUNCTION_NAME = 64
QUOTE = "The description of this function is: "
_SEPARATORS = re.compile(r"[^a-zA-Z0-9^\u4e00-\u9fa5]+")
_RESERVED = frozenset({"from", "class", "return", "false", "true", "id", "and"})


def standard_name(name: str) -> str:
    name = _SEPARATORS.sub("_", name).lower().strip("_")
    return f"get_{name}" if name[:1].isdigit() else name


def safe_name(name: str) -> str:
    name = standard_name(name)
    return f"is_{name}" if name in _RESERVED else name


def function_name(tool: Tool) -> str:
    return f"{safe_name(tool.api_name)}_for_{standard_name(tool.tool_name)}"[-MAX_FUNCTION_NAME:]


def is_described_by(tool: Tool, function_description: str) -> bool:
    """ToolBench quotes the tool's name, then the start of the API's description with the function's name put in."""
    head, _, quoted = function_description.partition(QUOTE)
    description = tool.description.strip().replace(tool.api_name, function_name(tool))[:256]
    return f'"{standard_name(tool.tool_name)}"' in head and quoted[1:-1] == description
