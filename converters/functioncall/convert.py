"""Convert function-calling conversations to a data folder."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from toolgen_kit.converters.catalogs.tools import find_tool_files
from toolgen_kit.converters.conversations.layouts import TOOLBENCH, find_layout, read_conversation
from toolgen_kit.converters.conversations.masking import count_omitted, marked_turns
from toolgen_kit.converters.conversations.splits import SplitRows
from toolgen_kit.converters.data_folder import DataFolder, data_folder
from toolgen_kit.converters.functioncall.augment.augmenter import Augmenter
from toolgen_kit.converters.functioncall.augment.shares import DEFAULT_KINDS, Augment, read_shares
from toolgen_kit.converters.functioncall.steps import leads_to_call, step_conversation
from toolgen_kit.converters.functioncall.tool_list import read_tool_list, with_called_functions
from toolgen_kit.converters.inputs import InputFile, fetch_dataset, input_files, is_hub_name
from toolgen_kit.converters.ledger import InputItem, Ledger, Rejected
from toolgen_kit.converters.options import ConvertOptions
from toolgen_kit.converters.stages.fold import fold
from toolgen_kit.converters.toolbench.trajectories import read_trajectories
from toolgen_kit.records.functioncall import SYSTEM_PROMPT
from toolgen_kit.records.made_up import ADDED_KINDS, read_marks
from toolgen_kit.records.model import Conversation, Function, Omission, Record, Trajectory, Turn
from toolgen_kit.records.query_key import query_key
from toolgen_kit.records.report import Report
from toolgen_kit.records.stages import FUNCTIONCALL
from toolgen_kit.records.tags import TAG_STARTS
from toolgen_kit.storage.files import SUFFIXES, Progress, StrPath, StrPaths, as_paths, no_progress
from toolgen_kit.storage.spool import spooled


def convert_functioncall(
    sources: StrPaths,
    *,
    out: StrPath,
    tools: StrPaths = (),
    held_out: float = 0.0,
    augment: Augment = DEFAULT_KINDS,
    seed: int = 0,
    redact_keys: bool = True,
    progress: Progress = no_progress,
) -> Report:
    """Convert function-calling conversations to a data folder of `<functioncall>` records.

    Args:
        sources: Files, folders or names of datasets on the Hub. They can hold conversations in any common layout, or
            ToolBench's trajectories. A test split among them is held out.
        out: The data folder to write. An earlier conversion in it is replaced.
        tools: Files or folders of tools, in any format that `convert_catalog` reads. A row that lists no functions gets
            those that it calls from here.
        held_out: The share of the records to write to `held-out.jsonl`. Records that start with the same query stay
            on the same side.
        augment: The kinds of record to make up from the training records: "no-function", "distractors", "parallel",
            "missing-argument" and "renamed", or "all" or "none". The default is the first three. Give a kind the share
            of the records to try it on as "parallel=0.2", or in a mapping.
        seed: Decides the held-out and the made-up records.
        redact_keys: Whether to replace API keys, and passwords in URLs, with placeholders.
        progress: Called with a label, the amount done and the total.

    Returns:
        The counts of what was read, written and rejected. `rejected.jsonl` gives the cause of each reject.

    Raises:
        UsageError: A source is missing, an option is out of range, or `out` holds files that would be lost.
        DataError: None of the input, or none of the tools, could be used.
    """
    options = ConvertOptions(held_out=held_out, seed=seed, redact_keys=redact_keys)
    shares = read_shares(augment)
    out, paths = Path(out), as_paths(sources)
    hub_names = [path.as_posix() for path in paths if is_hub_name(path)]
    with tempfile.TemporaryDirectory() as scratch, data_folder(out, FUNCTIONCALL, options, progress) as data:
        paths = [fetch_dataset(path, Path(scratch)) if is_hub_name(path) else path for path in paths]
        tool_files = find_tool_files(tools, out)
        tool_paths = {file.path.resolve() for file in tool_files if file.given}
        files = [
            file for file in input_files(paths, SUFFIXES, out) if file.given or file.path.resolve() not in tool_paths
        ]
        builder = _Builder(files, read_tool_list(tool_files, data.ledger) if tool_files else {}, data.ledger)
        records = builder.records()
        held_keys = set(builder.test_keys)
        if held_out or held_keys:
            records = _split(records, held_keys, data, options)
        if shares:
            records = Augmenter(shares, seed, held_keys, data.ledger).records(records, progress)
        data.write_stage(FUNCTIONCALL, records)
        return data.finish(indexing="", system_prompt=SYSTEM_PROMPT, sources=hub_names)


def _split(
    records: Iterable[Record], held_keys: set[str], data: DataFolder, options: ConvertOptions
) -> Iterator[Record]:
    """Hold out records by their first query, and yield the others.

    `held_keys` starts as the keys of the test splits, and gains those of the held-out share. That share never takes a
    query that is also a later turn of some conversation, because that turn could leak it.
    """

    def is_held_out(record: Record) -> bool:
        query = _user_turns(record)[0]
        key = query_key(query)
        if options.holds_out(query) and key not in later:
            held_keys.add(key)
        return key in held_keys

    with spooled(records, Record) as stored:
        later_turns = (text for record in stored for text in _user_turns(record)[1:])
        later = {query_key(text) for text in later_turns if not text.startswith(TAG_STARTS)}  # skip function results
        yield from data.hold_out(stored, is_held_out)


def _user_turns(record: Record) -> list[str]:
    return [turn.content for turn in record.conversations if turn.role == "user"]


def _marks(text: str) -> Record:
    """Read the marks of a record that the kit wrote. An added one is rejected: its source may now be held out."""
    marks = read_marks(text)
    if any(kind in ADDED_KINDS for kind in marks.augmented):
        raise Rejected("made up", "pass --augment to make such records again")
    return marks


class _Builder:
    def __init__(self, files: Sequence[InputFile], functions: Mapping[str, Function], ledger: Ledger) -> None:
        self._files, self._functions, self._ledger = files, functions, ledger
        self._tests = SplitRows(files)
        self.test_keys = self._tests.request_keys()

    def records(self) -> Iterator[Record]:
        items = self._ledger.items("conversations", self._files)
        for layout, run in groupby(items, lambda item: find_layout(item[2])):
            if layout == TOOLBENCH:
                for trajectory in read_trajectories(run, self._ledger):
                    yield from self._trajectory(trajectory)
            else:
                yield from self._rows(layout, run)

    def _rows(self, layout: str | None, items: Iterable[InputItem]) -> Iterator[Record]:
        for item in items:
            _, source, text = item
            with self._ledger.rejecting("conversations", source):
                conversation = read_conversation(text, layout)
                if self._functions:
                    conversation = with_called_functions(conversation, self._functions)
                marks = _marks(text)
                if self.test_keys and not self._tests.has(item) and self._has_test_query(conversation):
                    raise Rejected("test query")
                turns, omitted = self._new_turns(conversation, source)
                self._ledger.keep("conversations")
                self._ledger.keep("replies", sum(turn.loss for turn in turns))
                count_omitted(omitted, source, self._ledger)
                yield replace(marks, conversations=tuple(turns))

    def _has_test_query(self, conversation: Conversation) -> bool:
        return any(each.role == "user" and query_key(each.content) in self.test_keys for each in conversation.messages)

    def _trajectory(self, trajectory: Trajectory) -> Iterator[Record]:
        dialogues = []
        for step in trajectory.steps:
            with self._ledger.rejecting("steps", step.source):
                if leads_to_call(step, trajectory):
                    raise Rejected("joined to the next step", "a thought is trained together with its call")
                dialogues.append(self._new_turns(step_conversation(step, trajectory), step.source)[0])
                self._ledger.keep("steps")
        if dialogues:
            self._ledger.keep("trajectories")
        else:
            self._ledger.reject("trajectories", trajectory.source, "no usable step")
        yield from fold(dialogues)

    def _new_turns(self, conversation: Conversation, source: str) -> tuple[list[Turn], list[Omission]]:
        """Return a conversation's turns and what was left out, or raise `Rejected` if it is a duplicate."""
        turns, omitted = marked_turns(conversation)
        if repeat := self._ledger.check_duplicate(turns, source):
            raise repeat
        return turns, omitted
