"""Put a ToolBench call in the catalog's terms: which API it means, and what its arguments are called there."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from toolgen_kit.converters.agent import Call
from toolgen_kit.converters.ledger import Unusable
from toolgen_kit.converters.toolbench import names
from toolgen_kit.records.errors import DataError
from toolgen_kit.records.files import decode
from toolgen_kit.records.model import Query, Tool, ToolKey, Trajectory
from toolgen_kit.records.toolgen import FINISH, GIVE_UP, document


class CallBinder:
    """Function names drop case and punctuation and keep 64 characters, so one can stand for several APIs."""

    def __init__(self, catalog: Iterable[list[Tool]], queries: Iterable[Query]) -> None:
        self._apis: defaultdict[str, list[list[Tool]]] = defaultdict(list)
        for listings in catalog:
            self._apis[names.function_name(listings[0])].append(listings)
        doubtful = {api[0].key for name, apis in self._apis.items() if self._is_doubtful(name) for api in apis}
        self._offered: defaultdict[str, set[ToolKey]] = defaultdict(set)
        for query in queries:
            if keys := doubtful.intersection(query.offered or query.relevant):
                self._offered[query.text] |= keys

    def __call__(self, trajectory: Trajectory, function: str, arguments: str) -> Call:
        try:
            tool = self._tool(trajectory, function)
        except Unusable as fault:
            # It has no token, so as history it goes by its name, which cannot be mistaken for one.
            return Call(document(Tool("", "", token=names.standard_name(function) or "unknown")), arguments, fault)
        documentation = document(tool)
        try:
            values = _documented_arguments(tool, arguments)
        except Unusable as fault:
            return Call(documentation, arguments, fault)
        found = documentation.argument_fault(values)
        return Call(
            documentation,
            json.dumps(values, ensure_ascii=False),
            Unusable(found[0], f"{found[1]!r} of {tool.token}") if found else None,
            gives_up=tool is FINISH and values.get("return_type") == GIVE_UP,
        )

    def _is_doubtful(self, function: str) -> bool:
        """A name that was cut can also mean an API that the catalog lacks."""
        return len(self._apis[function]) > 1 or len(function) == names.MAX_FUNCTION_NAME

    def _tool(self, trajectory: Trajectory, function: str) -> Tool:
        if function == FINISH.api_name:
            return FINISH
        descriptions = {listed.description for listed in trajectory.functions or () if listed.name == function}
        if trajectory.functions is not None and not descriptions:
            raise Unusable("unlisted function", function)
        if not (apis := self._apis.get(function)):
            raise Unusable("not in the catalog", function)
        if not self._is_doubtful(function):
            return apis[0][0]

        tools = {api[0].key: api[0] for api in apis}
        by_query = tools.keys() & self._offered.get(trajectory.query, set())
        by_list = {t.key for api in apis for t in api if any(names.is_described_by(t, d) for d in descriptions)}
        fitting = by_query & by_list if by_query and by_list else by_query | by_list
        quoted = any(names.QUOTE in description for description in descriptions)
        if not (by_query or by_list or quoted):
            fitting = set(tools)
        if len(fitting) != 1 or len(descriptions) > 1:
            raise Unusable("ambiguous function", f"{function} may or may not be " + ", ".join(map(repr, tools)))
        return tools[fitting.pop()]


def _documented_arguments(tool: Tool, text: str) -> dict[str, Any]:
    """ToolBench's agents saw `is_id` and `startdate` where the documentation turn shows `id` and `startDate`."""
    try:
        given = decode(text, dict[str, Any])
    except DataError:
        raise Unusable("arguments not a JSON object", text) from None
    documented = {parameter.name for parameter in tool.required + tool.optional}
    values = {}
    for name, value in given.items():
        meant = [name] if name in documented else sorted(raw for raw in documented if names.safe_name(raw) == name)
        renamed = meant[0] if meant else name
        if len(meant) > 1 or renamed in values:
            raise Unusable("ambiguous argument", f"{name!r} of {tool.token}")
        values[renamed] = value
    return values
