"""The export, as FastChat's own preprocessing labels it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from chats import CONVERSATIONS
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from toolbench_files import ROOT, lines

from toolgen_kit.converters.exports.fastchat import export_fastchat
from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.storage.errors import DataError, UsageError
from toolgen_kit.tokens.checkpoint import init_tokens

PACKAGES = ROOT / ".venv" / "fastchat"


def exported(tmp_path, *records, **options):
    """Each record is given as its texts. One that starts with `-` is a masked reply."""
    (tmp_path / "data").mkdir()
    with (tmp_path / "data/agent.jsonl").open("w") as file:
        for texts in records:
            turns = [{"role": "system", "content": "S", "loss": False}] + [
                {"role": "assistant" if at % 2 else "user", "content": text, "loss": at % 2 == 1 and text[:1] != "-"}
                for at, text in enumerate(texts)
            ]
            print(json.dumps({"conversations": turns}), file=file)
    result = export_fastchat(tmp_path / "data", tmp_path / "out", **options)
    rows = json.loads((tmp_path / "out/agent.json").read_text("ascii"))
    assert all([turn["from"] for turn in row["conversations"]][:2] == ["human", "gpt"] for row in rows)
    return result, {row["id"]: [turn["value"] for turn in row["conversations"]] for row in rows}


def test_a_masked_reply_ends_a_row_and_what_is_lost_is_listed(tmp_path):
    result, rows = exported(tmp_path, ["q", "é", "o", "-b", "p", "c"], ["q", "-a", "o", "b", "p", "c"])
    assert (rows, result.targets, result.left_out) == ({"agent-1": ["S\n\nq", "é"]}, 1, {"after a masked reply": 3})
    assert [(line["source"], line["lost_targets"]) for line in lines(tmp_path / "out/left-out.jsonl")] == [
        ("agent.jsonl:1", 1),
        ("agent.jsonl:2", 2),
    ]


def test_inlined_history_is_the_users_text(tmp_path):
    result, rows = exported(tmp_path, ["q", "a", "o", "-b", "p", "c", "r", "-d"], inline_history=True)
    assert (rows, result.left_out) == ({"agent-1": ["S\n\nq", "a", "o\n\nAssistant: -b\n\np", "c"]}, {})


@pytest.mark.parametrize("text", ["x ASSISTANT: y", "x</s>y", "<unk>", ""])
@pytest.mark.parametrize("at", [2, 3])
def test_text_that_would_move_fastchats_labels_is_left_out(tmp_path, text, at):
    record = ["q", "a", "o", "b"]
    record[at] = text
    result, rows = exported(tmp_path, record)
    assert (rows, result.left_out.total()) == ({"agent-1": ["S\n\nq", "a"]}, 1)


def test_an_export_of_nothing_or_into_the_data_is_refused(tmp_path, sample_data):
    with pytest.raises(UsageError, match="a folder of its own"):
        export_fastchat(sample_data, sample_data)
    shutil.rmtree(sample_data)
    with pytest.raises(DataError, match="none of its records"):
        exported(tmp_path, ["q", "-a", "o", "b"])


@pytest.fixture
def labels_check(tiny, sample_data, tmp_path):
    if not PACKAGES.is_dir():
        pytest.skip("run `make .venv/fastchat` for FastChat's packages")
    base = shutil.copytree(tiny("mistral", spare_rows=3), tmp_path / "base")
    shape = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(
        json.dumps(shape | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]})
    )
    # FastChat counts on USER being one token shorter without a blank before it, as in Llama 2's vocabulary.
    pieces = ModelProto.FromString((base / "tokenizer.model").read_bytes())
    for piece in sorted({"US", "USE", "USER"} - {known.piece for known in pieces.pieces}):
        pieces.pieces.add(piece=piece, score=1)
    (base / "tokenizer.model").write_bytes(pieces.SerializeToString())
    config = json.loads((base / "tokenizer_config.json").read_text())
    config |= {"legacy": False, "add_bos_token": True}  # as Llama 2 has them
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    init_tokens(str(base), read_tokens(sample_data / "tokens.txt"), tmp_path / "model")

    def check(rows):
        (tmp_path / "rows.json").write_text(json.dumps(rows))
        command = [sys.executable, ROOT / "examples/check_fastchat_labels.py", "model", "rows.json", "4096"]
        environment = os.environ | {"PYTHONPATH": str(PACKAGES), "HF_HOME": str(tmp_path / "hf")}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr * bool(done.returncode)

    return check


def test_fastchat_trains_exactly_the_marked_turns(labels_check, sample_data, tmp_path):
    convert_functioncall([CONVERSATIONS], out=tmp_path / "calls", augment="none")
    rows, marked = [], []
    for data in (sample_data, tmp_path / "calls"):
        for stage in export_fastchat(data, tmp_path / "out", inline_history=True).rows:
            rows += json.loads((tmp_path / "out" / f"{stage}.json").read_text())
            marked += [[t["content"] for t in r["conversations"] if t["loss"]] for r in lines(data / f"{stage}.jsonl")]
    assert [[turn["value"] for turn in row["conversations"] if turn["from"] == "gpt"] for row in rows] == marked
    assert labels_check(rows) == "rows.json: the labels of 312 rows are right; the length limit cuts 0 of them.\n"


def test_the_check_notices_labels_that_fastchat_moves(labels_check):
    turns = [{"from": "human", "value": "x ASSISTANT: y"}, {"from": "gpt", "value": "z"}]
    assert "one: FastChat would not train its gpt turns" in labels_check([{"id": "one", "conversations": turns}])
