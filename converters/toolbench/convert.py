"""ToolBench's files to a ToolGen data folder."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec

from toolgen_kit.converters.agent import agent_records
from toolgen_kit.converters.catalog import Catalog
from toolgen_kit.converters.data_folder import data_folder
from toolgen_kit.converters.inputs import InputFile, input_files
from toolgen_kit.converters.ledger import Ledger
from toolgen_kit.converters.retrieval import retrieval_records
from toolgen_kit.converters.toolbench import retriever
from toolgen_kit.converters.toolbench.calls import CallBinder
from toolgen_kit.converters.toolbench.queries import read_queries
from toolgen_kit.converters.toolbench.tools import read_tools
from toolgen_kit.converters.toolbench.trajectories import read_trajectories
from toolgen_kit.records.files import SUFFIXES, Progress, json_line, no_progress
from toolgen_kit.records.model import Query, Record
from toolgen_kit.records.report import Report
from toolgen_kit.records.toolgen import SYSTEM_PROMPT, memorization_record

_UNITS = ("tools", "APIs", "APIs in queries", "queries", "query-API pairs", "trajectories", "steps")


def convert_toolbench(
    *,
    tools: Sequence[Path],
    queries: Sequence[Path] = (),
    answers: Sequence[Path] = (),
    out: Path,
    system_prompt: str = SYSTEM_PROMPT,
    keep_give_ups: bool = True,
    redact_keys: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write memorization records from `tools`, retrieval records from `queries` and agent records from `answers`.

    Each path is a file or a folder. What cannot be used goes to `rejected.jsonl`; the report counts both.
    `redact_keys` puts placeholders in the place of strings that look like API keys.
    """
    tool_files = input_files(tools, SUFFIXES, out)
    query_files = input_files(queries, SUFFIXES + retriever.SUFFIXES, out)
    answer_files = input_files(answers, SUFFIXES, out)

    with data_folder(out, progress, "memorization") as data, tempfile.TemporaryFile() as spool:
        ledger, catalog = data.ledger, Catalog()
        for source, tool in read_tools(tool_files, ledger):
            if catalog.add(tool):
                ledger.keep("APIs")
            else:
                ledger.reject("APIs", source, "duplicate", repr(tool.key))
        _spool_queries(query_files, catalog, ledger, spool)

        apis = list(catalog.indexed())
        data.write_catalog([listings[0] for listings in apis])
        data.write_stage("memorization", map(memorization_record, chain.from_iterable(apis)))
        if query_files:
            by_key = {listings[0].key: listings[0] for listings in apis}
            data.write_stage("retrieval", retrieval_records(_spooled(spool), by_key, ledger))
        if answer_files:
            bind = CallBinder(apis, _spooled(spool))

            def build(files: Sequence[InputFile], ledger: Ledger) -> Iterator[Record]:
                trajectories = read_trajectories(ledger.items("trajectories", files), ledger)
                return agent_records(
                    trajectories, bind, ledger, system_prompt=system_prompt, keep_give_ups=keep_give_ups
                )

            data.write_stage("agent", ledger.in_parallel("trajectories", answer_files, build))
        return data.finish(_UNITS, indexing="atomic", system_prompt=system_prompt, redact_keys=redact_keys)


def _spool_queries(files: Sequence[InputFile], catalog: Catalog, ledger: Ledger, spool: IO[bytes]) -> None:
    """Queries bring APIs of their own, so they wait on disk until the catalog is whole."""
    as_json = [file for file in files if not retriever.is_retriever_file(file)]
    as_tsv = [file for file in files if retriever.is_retriever_file(file)]
    for item in chain(read_queries(as_json, ledger), retriever.read_retriever(as_tsv, ledger)):
        if isinstance(item, Query):
            spool.write(json_line(item))
        elif catalog.add_mention(item):
            ledger.keep("APIs in queries")


def _spooled(spool: IO[bytes]) -> Iterator[Query]:
    spool.seek(0)
    yield from map(msgspec.json.Decoder(Query).decode, spool)
