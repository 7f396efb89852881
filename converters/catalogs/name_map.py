"""Read a plain map from names to descriptions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from toolgen_kit.converters.catalogs.tools import Entry
from toolgen_kit.records.model import Tool


def read_map(item: dict[str, Any]) -> Iterator[Entry] | None:
    if not item or not all(isinstance(description, str | None) for description in item.values()):
        return None
    return ((f" {name}", partial(Tool, "", name, description=description or "")) for name, description in item.items())
