"""Each reader gives the clean file's result for the ways in which people save one."""

import gzip
import json
import os
import shutil

import pyarrow as pa
import pytest
from chats import CONVERSATIONS
from pyarrow import parquet
from toolbench_files import SAMPLE, convert, lines, query

from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.converters.toolbench.convert import convert_toolbench
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.storage.items import read_as
from toolgen_kit.validate.check import Validation


def as_lines(items, end="\n"):
    return "".join(json.dumps(item, ensure_ascii=False) + end for item in items).encode()


def as_parquet(items):
    parquet.write_table(pa.Table.from_struct_array(pa.array(items)), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


WAYS = {
    "windows": (".json", lambda items: b"\xef\xbb\xbf" + json.dumps(items, indent=1).replace("\n", "\r\n").encode()),
    "lines as json": (".JSON", lambda items: b"\n" + as_lines(items, "\r\n\r\n")),
    "array as jsonl": (".jsonl", lambda items: json.dumps(items).encode()),
    "gzip lines": (".jsonl.gz", lambda items: gzip.compress(as_lines(items))),
    "gzip array": (".json.gz", lambda items: gzip.compress(json.dumps(items).encode())),
    "parquet": (".parquet", as_parquet),
}
each_way = pytest.mark.parametrize("way", WAYS)


def saved(source, folder, way, change=lambda item: item):
    """A copy of a file or of a folder's files, among clutter."""
    suffix, encode = WAYS[way]
    for path in [source] if source.is_file() else source.rglob("*.json"):
        copy = (folder / "mes données" / path.relative_to(source.parent)).with_suffix(suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(encode([change(item) for _, item in read_as(path, dict)]))
        for clutter in (".DS_Store", f"._{copy.name}", "api.py"):
            copy.with_name(clutter).write_bytes(b"\0\xff")
    return folder


def text_defaults(tool):
    """A Parquet column has one type."""
    for parameter in (p for api in tool["api_list"] for p in api["required_parameters"] + api["optional_parameters"]):
        parameter["default"] = str(parameter.get("default", ""))
    return tool


@each_way
def test_toolbench(tmp_path, way):
    def converted(way):
        parts = {"tools": text_defaults, "queries.json": dict, "answers": without_schemas}
        tools, queries, answers = (saved(SAMPLE / n, tmp_path / way / n, way, change) for n, change in parts.items())
        (answers / "empty.json").touch()
        out = tmp_path / way / "out"
        report = convert_toolbench(tools=[tools], queries=[queries], answers=[answers], out=out)
        return report, [(out / f"{name}.jsonl").read_text() for name in ("catalog", *report.records)]

    report, files = converted(way)
    assert (report.records["agent"], report.inputs["trajectories"].rejected["empty file"]) == (13, 1)
    assert (report, files) == converted("array as jsonl" if way == "windows" else "windows")


def without_schemas(answer):
    """Parquet has no type for an object without keys."""
    for function in answer["answer_generation"].get("function", ()):
        function.pop("parameters", None)
    return answer


@each_way
def test_conversations(tmp_path, way):
    convert_functioncall([CONVERSATIONS], out=tmp_path / "clean", augment="none")
    folder = saved(tmp_path / "clean/functioncall.jsonl", tmp_path / "in", way)
    convert_functioncall([folder], out=tmp_path / "again", augment="none")
    assert lines(tmp_path / "again/functioncall.jsonl") == lines(tmp_path / "clean/functioncall.jsonl")


@each_way
def test_made_up_records_keep_their_marks_outside_their_folder(tmp_path, way):
    first = convert_functioncall([CONVERSATIONS], out=tmp_path / "first")
    copy = saved(tmp_path / "first/functioncall.jsonl", tmp_path / "in", way)
    for name, source in (("clean", tmp_path / "first"), ("copied", copy)):
        report = convert_functioncall(source, out=tmp_path / name, held_out=0.2)
        added = first.augmented["no-function"] + first.augmented["parallel"]
        assert report.inputs["conversations"].rejected == {"made up": added}
    for name in ("functioncall.jsonl", "held-out.jsonl"):
        assert lines(tmp_path / "copied" / name) == lines(tmp_path / "clean" / name)


@each_way
def test_records_and_test_queries(sample_data, tmp_path, way):
    [copy] = saved(sample_data / "agent.jsonl", tmp_path / "in", way).rglob("agent.*")
    assert [r for _, r in read_records(copy)] == [r for _, r in read_records(sample_data / "agent.jsonl")]
    validation = Validation([tmp_path / "in"], sample_data / "tokens.txt")
    assert (list(validation.findings()), validation.records) == ([], 13)
    queries = saved(SAMPLE / "queries.json", tmp_path / "test", way)
    assert len(list(Validation([sample_data / "retrieval.jsonl"], test_queries=[queries]))) == 150


def test_gzipped_tokens_and_retriever_files(tmp_path):
    api = json.dumps({"tool_name": "Shop", "api_name": "Find"}).replace('"', '""')
    texts = {"corpus.tsv": f'1\t"{api}"', "train.query.txt": "7\tQ", "qrels.train.tsv": "7\t0\t1\t1", "t.txt": "<<é>>"}
    for name, text in texts.items():
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(f"\ufeff{text}\r\n\r\n".encode()))
    got = convert(tmp_path, queries=[tmp_path / "qrels.train.tsv.gz"])
    assert got.retrieval == [[("user", "Q", False), ("assistant", "<<Shop&&Find>>", True)]]
    assert read_tokens(tmp_path / "t.txt.gz") == ["<<e>>"]


def test_a_copy_beside_its_original_is_not_trained_twice(sample_data, tmp_path):
    copies = shutil.copytree(SAMPLE, tmp_path / "copies")
    for path in [*copies.glob("answers/*"), copies / "queries.json"]:
        path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes()))
    queries = sorted(copies.glob("queries.*"))
    report = convert_toolbench(
        tools=[copies / "tools"], queries=queries, answers=[copies / "answers"], out=copies / "o"
    )
    assert (report.inputs["queries"].rejected, report.inputs["trajectories"].rejected["duplicate"]) == (
        {"duplicate": 150},
        12,
    )
    assert all(
        lines(copies / "o" / f"{stage}.jsonl") == lines(sample_data / f"{stage}.jsonl") for stage in report.records
    )


def test_broken_archives_and_odd_names_do_not_stop_a_run(tmp_path):
    text = json.dumps([query("Q", ("Shop", "Find"))]).encode()
    files = {os.fsdecode(b"caf\xe9.json"): text, "cut.json.gz": gzip.compress(text)[:-9], "plain.json.gz": text}
    (tmp_path / "q").mkdir()
    for name, content in (files | {"empty.parquet": b""}).items():
        (tmp_path / "q" / name).write_bytes(content)
    got = convert(tmp_path, queries=[tmp_path / "q"])
    assert (len(got.retrieval), [line["detail"].partition(" (")[0] for line in got.rejected]) == (
        1,
        ["not a complete gzip file", "not readable as Parquet", "not a complete gzip file"],
    )
