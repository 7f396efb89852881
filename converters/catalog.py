"""Gather the APIs of all sources, and give each its token."""

from msgspec.structs import replace

from toolgen_kit.converters.ledger import Ledger
from toolgen_kit.records.model import Tool, ToolKey
from toolgen_kit.tokens.indexing import Indexing


class Catalog:
    """An API that is listed again is still one token. Its first listing is its documentation."""

    def __init__(self) -> None:
        self._listings: dict[ToolKey, dict[tuple[str, str], Tool]] = {}
        self._tool_descriptions: dict[str, str] = {}

    def add(self, tool: Tool, source: str, ledger: Ledger) -> None:
        if self._take(tool):
            ledger.keep("APIs")
        else:
            ledger.reject("APIs", source, "duplicate", repr(tool.key))

    def _take(self, tool: Tool) -> bool:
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
        return tool.key not in self._listings and self._take(
            replace(tool, tool_description=self._tool_descriptions.get(tool.tool_name, ""))
        )

    def indexed(self, indexing: Indexing) -> list[list[Tool]]:
        """The listings of each API with its token, in the order of their names."""
        apis = [list(self._listings[key].values()) for key in sorted(self._listings)]
        tokens = indexing([listings[0] for listings in apis]) if apis else []
        return [[replace(tool, token=token) for tool in listings] for listings, token in zip(apis, tokens, strict=True)]
