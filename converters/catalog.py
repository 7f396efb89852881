"""Gather the APIs of all sources, and give each its token."""

from collections.abc import Iterator

from msgspec.structs import replace

from toolgen_kit.records.model import Tool, ToolKey
from toolgen_kit.tokens.atomic import atomic_tokens


class Catalog:
    """An API that is listed again is still one token. Its first listing is its documentation."""

    def __init__(self) -> None:
        self._listings: dict[ToolKey, dict[tuple[str, str], Tool]] = {}
        self._tool_descriptions: dict[str, str] = {}

    def add(self, tool: Tool) -> bool:
        """Take a listing, unless this API is already described in the same words."""
        listings = self._listings.setdefault(tool.key, {})
        wording = tool.tool_description.strip(), tool.description.strip()
        if wording in listings:
            return False
        listings[wording] = tool
        self._tool_descriptions.setdefault(tool.tool_name, tool.tool_description)
        return True

    def add_mention(self, tool: Tool) -> bool:
        """Take an API that a query describes in passing, if it is new."""
        return tool.key not in self._listings and self.add(
            replace(tool, tool_description=self._tool_descriptions.get(tool.tool_name, ""))
        )

    def indexed(self) -> Iterator[list[Tool]]:
        """The listings of each API with its token, in the order of their names."""
        tokens = atomic_tokens(self._listings)
        for key in sorted(self._listings):
            yield [replace(tool, token=tokens[key]) for tool in self._listings[key].values()]
