"""The real client against a loopback stand-in for the Hub."""

import json
import random
import shutil
import subprocess
import sys

import pytest
from chats import CONVERSATIONS
from command import kit
from datasets import load_dataset, load_from_disk
from huggingface_hub import DatasetCard
from loopback_hub import SIGNATURE, TOKEN
from toolbench_files import SAMPLE, TOOLGEN_STAGES, api, convert, lines, query, tool

from toolgen_kit.converters.functioncall.convert import convert_functioncall
from toolgen_kit.converters.toolbench.convert import convert_toolbench
from toolgen_kit.hub import shards
from toolgen_kit.hub.pull import pull
from toolgen_kit.hub.push import push
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.storage.errors import DataError, UsageError
from toolgen_kit.tokens.checkpoint import init_tokens
from toolgen_kit.training.pack import pack
from toolgen_kit.validate.check import Validation

KEY = "AKIA" + "Q7" * 8


def contents(data):
    return {path.name: path.read_bytes() for path in data.glob("[!.]*") if path.name != "rejected.jsonl"}


def packed(data, stage, model, out):
    recipe = {"model_name_or_path": str(model), "template": "qwen", "dataset_dir": str(data), "neat_packing": True}
    pack(recipe | {"dataset": f"toolgen_{stage}", "tokenized_path": str(out), "cutoff_len": 2048})
    return load_from_disk(out)["train"].data.table


def test_the_real_data_packs_to_the_same_labels_after_push_and_pull(hub, real_data, tiny, tmp_path):
    push(data := shutil.copytree(real_data, tmp_path / "data"), "me/set")
    pull("me/set", back := tmp_path / "back")
    assert contents(back) == contents(data)
    init_tokens(str(tiny("qwen2")), read_tokens(back / "tokens.txt"), model := tmp_path / "model")
    for stage in ("retrieval", "agent"):
        ours, theirs = (packed(folder, stage, model, tmp_path / f"{folder.name}-{stage}") for folder in (data, back))
        assert (ours.equals(theirs), len(ours) > 100) == (True, True)


def test_one_private_commit_holds_what_a_dry_run_writes(hub, sample_data, tmp_path):
    push(sample_data, "me/set", dry_run=tmp_path / "tree")
    assert hub.requests == []
    assert kit("push", sample_data, "me/set") == (
        0,
        f"{hub.url}/datasets/me/set (private): sent 7 files and removed 0.\n",
    )
    repo, tree = hub.repos["me/set"], tmp_path / "tree"
    assert (repo.private, len(repo.commits)) == (True, 2)
    written = {path.relative_to(tree).as_posix(): path.read_bytes() for path in tree.rglob("[!.]*.*")}
    assert repo.files == repo.commits[0] | written
    assert not any(secret.encode() in content for content in written.values() for secret in (str(tmp_path), TOKEN))
    assert kit("pull", "me/set", "--out", tmp_path / "back")[0] == 0
    assert (contents(tmp_path / "back"), list(Validation([tmp_path / "back"]))) == (contents(sample_data), [])


def test_paths_and_a_single_source_may_be_strings(sample_data, tmp_path):
    push(str(sample_data), "me/set", sources="ToolBench", dry_run=str(tmp_path / "tree"))
    assert "\n- ToolBench\n" in (tmp_path / "tree/README.md").read_text()
    assert pull(tmp_path / "tree", str(tmp_path / "back"))["agent.jsonl"] == 13


@pytest.mark.parametrize(
    ("absent", "arguments"),
    [([], ""), (["agent"], " --until merge_retriever"), (["agent", "retrieval"], " --until memorization")],
)
def test_the_card_trains_only_the_stages_that_there_are(tmp_path, absent, arguments):
    inputs = {"agent": {"answers": [SAMPLE / "answers"]}, "retrieval": {"queries": [SAMPLE / "queries.json"]}}
    options = {key: paths for stage in inputs.keys() - absent for key, paths in inputs[stage].items()}
    convert_toolbench(tools=[SAMPLE / "tools"], out=tmp_path / "data", **options)
    push(tmp_path / "data", "me/set", dry_run=tmp_path / "tree")
    assert f"run recipes/qwen3-4b-lora{arguments}\n" in (tmp_path / "tree/README.md").read_text()


def test_datasets_opens_each_config_of_a_dry_run(sample_data, tmp_path):
    push(sample_data, "me/set", dry_run=tmp_path / "tree")

    def rows(config=None):
        return load_dataset(str(tmp_path / "tree"), config, split="train", cache_dir=tmp_path / "cache").to_list()

    for stage in TOOLGEN_STAGES:
        assert rows(stage) == lines(sample_data / f"{stage}.jsonl")
    assert rows() == rows("agent")
    assert [row["token"] for row in rows("tokens")] == read_tokens(sample_data / "tokens.txt")
    catalog = [row | {key: json.loads(row[key]) for key in ("required", "optional")} for row in rows("catalog")]
    assert catalog == lines(sample_data / "catalog.jsonl")


def test_held_out_records_are_a_test_split_that_the_cards_own_code_leaves_out(hub, tmp_path):
    report = convert_functioncall([CONVERSATIONS], out=tmp_path / "data", held_out=0.2)
    push(tmp_path / "data", "me/calls")
    code = hub.repos["me/calls"].files["README.md"].decode().split("```python")[1].split("```")[0]
    code += "print(len(records), len(load_dataset('me/calls', split='test')))"
    code = f"from toolgen_kit.pinned.datasets_fix import mend_datasets\nmend_datasets()\n{code}"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert printed.stdout == f"{report.records['functioncall']} {report.held_out}\n", printed.stderr
    pull("me/calls", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(tmp_path / "data")


def test_a_second_push_sends_what_changed_and_removes_only_its_own(hub, sample_data, tmp_path):
    push(sample_data, "me/set")
    repo, first = hub.repos["me/set"], hub.repos["me/set"].sha()
    repo.commits.append(repo.files | {"agent/notes.txt": b"mine"})
    assert (push(sample_data, "me/set").sent, len(repo.commits)) == ([], 3)

    convert_toolbench(tools=[SAMPLE / "tools"], queries=[SAMPLE / "held_out.json"], out=sample_data)
    hub.requests.clear()
    pushed = push(sample_data, "me/set")
    assert pushed.sent == ["README.md", "toolgen.json", "retrieval/train-00000.parquet"]
    assert (pushed.removed, repo.files["agent/notes.txt"]) == (["agent/train-00000.parquet"], b"mine")
    assert [request.split("/")[0] for request in hub.requests if "/blobs/" in request] == ["PUT "]
    assert "agent.jsonl" in pull("me/set", tmp_path / "back", revision=first)
    pull("me/set", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(sample_data)


@pytest.mark.parametrize("seed", range(3))
def test_a_new_record_in_the_middle_leaves_most_shards_as_they_were(hub, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(shards, "SHARD_BYTES", 2000)
    rng = random.Random(seed)
    queries = [query(rng.randbytes(rng.randint(5, 80)).hex(), ("Shop", "Find")) for _ in range(500)]
    push(convert(tmp_path, queries=[written(tmp_path, queries)]).out, "me/set")
    before = len(hub.blobs)
    queries.insert(50, query("new", ("Shop", "Find")))
    push(data := convert(tmp_path, queries=[written(tmp_path, queries)]).out, "me/set")
    assert 0 < len(hub.blobs) - before <= 4 < before // 4
    pull("me/set", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(data)


def written(folder, items):
    (folder / "queries.json").write_text(json.dumps(items))
    return folder / "queries.json"


def test_the_card_keeps_its_credit_and_what_a_person_added(hub, sample_data, tmp_path):
    push(sample_data, "me/set", sources=["Tool<b>Bench", "https://example.org/a_b"], license_id="apache-2.0")
    repo = hub.repos["me/set"]
    edited = repo.files["README.md"].replace(b"license:", b"language: [en]\nlicense:") + b"\n## Citation\n"
    repo.commits.append(repo.files | {"README.md": edited})
    convert_toolbench(tools=[SAMPLE / "tools"], out=sample_data)
    push(sample_data, "me/set")
    card = DatasetCard(repo.files["README.md"].decode())
    assert (card.data.license, card.data.language, card.data.size_categories) == ("apache-2.0", ["en"], ["n<1K"])
    assert [config["config_name"] for config in card.data.configs] == ["memorization", "tokens", "catalog"]
    for part in ("| `memorization` | `train` | 25 |", "- Tool\\<b\\>Bench\n- <https://example.org/a_b>", "## Citation"):
        assert card.text.count(part) == 1
    assert "--until memorization" in card.text

    pull("me/set", tmp_path / "back")
    push(tmp_path / "back", "me/copy")
    copy = DatasetCard(hub.repos["me/copy"].files["README.md"].decode())
    assert (copy.data.license, "example.org" in copy.text) == ("apache-2.0", True)


def test_only_the_word_public_lets_data_into_a_public_repository(hub, sample_data):
    existing = hub.add("me/open", {"README.md": b"Hello."})
    with pytest.raises(UsageError, match="is public, so nothing was sent"):
        push(sample_data, "me/open")
    assert (len(existing.commits), hub.blobs) == (1, {})
    push(sample_data, "me/open", public=True)
    assert b"Hello." in existing.files["README.md"]
    push(sample_data, "set")
    assert hub.repos["me/set"].private
    push(sample_data, "me/set", public=True)
    assert not hub.repos["me/set"].private


def test_someone_elses_files_are_not_pushed_over(hub, sample_data):
    existing = hub.add("me/set", {"train.csv": b"a,b"}, private=True)
    with pytest.raises(UsageError, match=r"holds train\.csv, which toolgen-kit did not push"):
        push(sample_data, "me/set")
    assert len(existing.commits) == 1


@pytest.mark.parametrize(
    "options",
    [{"sources": ["/home/me/tools"]}, {"sources": ["from ~/tools"]}, {"sources": [TOKEN]}, {"license_id": "My own"}],
)
def test_no_path_or_token_can_be_put_on_the_card(hub, sample_data, options):
    with pytest.raises(UsageError, match=r"local path or a key|identifier"):
        push(sample_data, "me/set", **options)


def test_a_refused_licence_is_an_error_and_makes_no_repository(hub, sample_data):
    status, text = kit("push", sample_data, "me/set", "--license", "apache2")
    assert (status, hub.repos, hub.blobs) == (2, {}, {})
    assert '"license" must be one of [apache-2.0' in text

    existing = hub.add("me/set", {"README.md": b"---\nlicense: mine\n---\n"}, private=True)
    with pytest.raises(UsageError, match="refuses the dataset card"):
        push(sample_data, "me/set")
    push(sample_data, "me/set", license_id="mit")
    assert len(existing.commits) == 2


@pytest.mark.parametrize(
    ("route", "status", "remaining", "pause"),
    [*((route, 429, 0, 56) for route in ("validate-yaml", "repos/create", "/commit/")), ("/commit/", 503, 499, 0)],
)
def test_a_push_waits_until_the_rate_limit_is_reset(hub, sample_data, monkeypatch, route, status, remaining, pause):
    monkeypatch.setattr("time.sleep", (pauses := []).append)
    hub.wait = {"RateLimit": f'"api";r={remaining};t=55'}
    hub.trouble.append((route, status))
    push(sample_data, "me/set")
    assert (pauses, len(hub.repos["me/set"].commits)) == ([pause], 2)


@pytest.mark.parametrize("killed_in", ["publish", "_move_in"])
def test_the_folder_of_a_killed_dry_run_is_not_a_hub_name(hub, sample_data, tmp_path, monkeypatch, killed_in):
    prelude = f"""
import os
from toolgen_kit.storage import outputs
outputs.{killed_in} = lambda folder, *rest: (rest or (folder / outputs._READY).exists()) and os._exit(9)
"""
    monkeypatch.chdir(tmp_path)
    assert kit("push", sample_data, "me/set", "--dry-run", "me/set", prelude=prelude)[0] == 9
    if killed_in == "publish":
        with pytest.raises(UsageError, match="is a folder with no toolgen"):
            pull("me/set", "back")
    else:
        pull("me/set", "back")
        assert contents(tmp_path / "back") == contents(sample_data)
    assert hub.requests == []


def test_a_folder_in_place_of_the_repository_uploads_nothing(hub, sample_data, monkeypatch):
    monkeypatch.chdir(sample_data.parent)
    with pytest.raises(UsageError, match="data is a folder"):
        push("data", "data")
    assert hub.requests == []


def test_faults_and_keys_stop_a_push_before_any_request(hub, tmp_path):
    shop = tool("Shop", api("Find"), api("Pay", f"Try {KEY}."))
    data = convert(tmp_path, [shop], redact_keys=False).out
    status, text = kit("push", data, "me/set")
    assert (status, text.splitlines()[1:3]) == (
        1,
        ["  memorization.jsonl:2: AKIA... (20 characters)", "  catalog.jsonl:2: AKIA... (20 characters)"],
    )
    (data / "tokens.txt").write_text("<<Finish>>\n")
    with pytest.raises(DataError, match=r"nothing was sent:\n  memorization\.jsonl:1: turn 2 names") as refusal:
        push(data, "me/set", allow_keys=True)
    assert (hub.requests, str(tmp_path) in f"{text}{refusal.value}", KEY in text) == ([], False, False)
    push(convert(tmp_path, [shop]).out, "me/set")
    push(convert(tmp_path, [shop], redact_keys=False).out, "me/as-it-is", allow_keys=True)
    assert [KEY.encode() in hub.repos[name].files["README.md"] for name in hub.repos] == [False, False]


@pytest.mark.parametrize("route", ["repos/create", "/tree/", "PUT /blobs", "/commit/"])
@pytest.mark.parametrize("trouble", [429, 503, "drop", "lose"])
def test_a_push_outlasts_a_passing_trouble_in_one_commit(hub, sample_data, monkeypatch, route, trouble):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.trouble.append((route, trouble))
    push(sample_data, "me/set")
    assert (hub.trouble, len(hub.repos["me/set"].commits), len(hub.repos["me/set"].files)) == ([], 2, 8)


@pytest.mark.parametrize(
    ("route", "trouble", "message"),
    [
        ("/commit/", 429, "limits your requests"),
        ("/commit/", "drop", "broke off"),
        ("/commit/", 412, "was changed during the push"),
        ("PUT /blobs", 403, "refuses access"),
        ("PUT /blobs", "drop", "broke off"),
    ],
)
def test_a_push_that_fails_commits_nothing_and_logs_no_secret(hub, sample_data, route, trouble, message):
    hub.trouble += [(route, trouble)] * 200
    status, text = kit("push", sample_data, "me/set", prelude="import time; time.sleep = lambda seconds: None")
    assert (status, message in text, len(hub.repos["me/set"].commits)) == (2, True, 1), text
    assert [secret for secret in (TOKEN, SIGNATURE, str(sample_data)) if secret in text] == []


@pytest.mark.parametrize(
    ("token", "message"), [("hf_wrong", r"refuses access to me/set \(401\)"), ("", "hf auth login")]
)
def test_a_wrong_or_missing_token_is_named(hub, sample_data, tmp_path, monkeypatch, token, message):
    push(sample_data, "me/set")
    monkeypatch.setenv("HF_TOKEN", token)
    for command in (lambda: push(sample_data, "me/set"), lambda: pull("me/set", tmp_path / "back")):
        with pytest.raises(UsageError, match=message):
            command()


@pytest.mark.parametrize("trouble", [429, "drop", "cut"])
@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_pull_outlasts_a_passing_trouble_and_a_lasting_one_changes_nothing(
    hub, sample_data, tmp_path, monkeypatch, method, trouble
):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    push(sample_data, "me/set")
    hub.trouble.append((f"{method} .*agent/train", trouble))
    pull("me/set", back := tmp_path / "back")
    assert (hub.trouble, contents(back)) == ([], before := contents(sample_data))

    convert_toolbench(tools=[SAMPLE / "tools"], queries=[SAMPLE / "held_out.json"], out=sample_data)
    push(sample_data, "me/set")
    hub.trouble += [("GET .*retrieval/train", trouble)] * 200
    with pytest.raises(UsageError, match="run again"):
        pull("me/set", back)
    assert contents(back) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("agent/train-00000.parquet", b"PAR1", b"PAR2", "not the file that was pushed"),
        ("toolgen.json", b'"agent.jsonl"', b'"../agent.jsonl"', "does not list the files of a data folder"),
        ("toolgen.json", b'"format_version": 1', b'"format_version": 2', "newer toolgen-kit"),
    ],
)
def test_a_repository_that_was_altered_is_not_pulled(sample_data, tmp_path, name, old, new, message):
    push(sample_data, "me/set", dry_run=(tree := tmp_path / "tree"))
    (tree / name).write_bytes((tree / name).read_bytes().replace(old, new))
    with pytest.raises((DataError, UsageError), match=message):
        pull(str(tree), tmp_path / "back")
    assert not (tmp_path / "back").exists()


def test_toolgens_published_files_come_as_they_are_and_pack_like_ours(hub, sample_data, tiny, tmp_path):
    names = ["toolgen_atomic_memorization.json", "toolgen_atomic_retrieval_G123.json", "toolgen_atomic_G123_dfs.json"]
    files = {
        name: json.dumps(lines(sample_data / f"{stage}.jsonl"), indent=2).replace('"tool"', '"function"').encode()
        for name, stage in zip(names, TOOLGEN_STAGES, strict=True)
    }
    hub.add("lab/ToolGen-Datasets", files | {"data.tar.gz": b"large"})
    rows = pull("lab/ToolGen-Datasets", out := tmp_path / "toolgen")
    assert list(rows.values()) == [25, 150, 13, 26]
    assert {name: (out / name).read_bytes() for name in names} == files
    assert set(read_tokens(out / "tokens.txt")) == set(read_tokens(sample_data / "tokens.txt"))
    ours, theirs = (packed(data, "agent", tiny("qwen2", tools=True), data / "packs/a") for data in (sample_data, out))
    assert (ours.equals(theirs), list(Validation([out]).findings())) == (True, [])
    assert not any("data.tar.gz" in request for request in hub.requests)

    hub.add("lab/other", {"train.csv": b""})
    with pytest.raises(UsageError, match=r"has neither a toolgen\.json nor ToolGen's files"):
        pull("lab/other", tmp_path / "other")
