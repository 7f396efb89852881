"""The usual ways to do what the kit does, for the benchmarks to time: `baselines.py JOB ARGUMENT...`."""

import ast
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

_STAGES = "memorization", "retrieval", "agent"


def load(*folders: str) -> None:
    """There is no other converter, so this is a lower bound: parse each file and do nothing with it."""
    for folder in folders:
        for path in Path(folder).rglob("*.json"):
            json.loads(path.read_bytes())


def validate(*files: str) -> None:
    """Check only the JSON Schema, without the kit's other rules."""
    from jsonschema import Draft202012Validator

    schema = Path(__file__).parents[1] / "validate" / "schemas" / "record.v1.json"
    validator = Draft202012Validator(json.loads(schema.read_bytes()))
    for file in files:
        with Path(file).open("rb") as stream:
            for line in stream:
                validator.validate(json.loads(line))


def tokens(name: str, token_file: str, out: str) -> None:
    """Load, resize, fill the rows one by one, save."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    new = Path(token_file).read_text().removesuffix("\n").split("\n")
    tokenizer.add_tokens(new)
    rows = model.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight.data
    for token in new:
        words = tokenizer.encode(token[2:-2].replace("&&", " "), add_special_tokens=False)
        rows[tokenizer.convert_tokens_to_ids(token)] = rows[words].mean(0)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


def tokenize(recipe: str, *settings: str) -> None:
    """LLaMA-Factory's own tokenizing and packing, with two workers."""
    from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
    from llamafactory.hparams import get_train_args
    from llamafactory.model import load_tokenizer

    from toolgen_kit.training.recipe import load_recipe

    overrides = [*settings, "tokenized_path=stock", "cache_dir=cache", "preprocessing_num_workers=2"]
    model, data, training, *_ = get_train_args(load_recipe(Path(recipe), overrides))
    tokenizer = load_tokenizer(model)["tokenizer"]
    get_dataset(get_template_and_fix_tokenizer(tokenizer, data), model, data, training, "sft", tokenizer)


def glaive(file: str, out: str) -> None:
    """A plain script: split at the markers, parse and check each call, and drop duplicates."""
    from jsonschema import Draft202012Validator

    seen = set()
    with Path(out).open("w") as stream:
        for row in json.loads(Path(file).read_bytes()):
            listed = map(json.loads, re.findall(r"^\{.*?^\}", row["system"], re.DOTALL | re.MULTILINE))
            schemas = {function["name"]: function["parameters"] for function in listed}
            parts = re.split(r"(USER|ASSISTANT|FUNCTION RESPONSE): ", row["chat"])[1:]
            turns = [{"role": "system", "content": row["system"], "loss": False}]
            for marker, text in zip(parts[::2], parts[1::2], strict=True):
                text, loss = text.replace("<|endoftext|>", "").strip(), marker == "ASSISTANT"
                if text.startswith("<functioncall>"):
                    try:
                        call = ast.literal_eval(text.removeprefix("<functioncall>").strip())
                        loss = Draft202012Validator(schemas[call["name"]]).is_valid(json.loads(call["arguments"]))
                    except (SyntaxError, ValueError, KeyError):
                        loss = False
                turns.append({"role": "assistant" if marker == "ASSISTANT" else "user", "content": text, "loss": loss})
            if (line := json.dumps({"conversations": turns})) not in seen:
                seen.add(line)
                print(line, file=stream)


def to_parquet(data: str, out: str) -> None:
    """What `push_to_hub` does before it uploads, for the records alone: nothing is validated or searched for keys."""
    from datasets import load_dataset

    from toolgen_kit.pinned.datasets_fix import mend_datasets

    mend_datasets()
    for stage in _STAGES:
        with tempfile.TemporaryDirectory(dir=".") as cache:
            rows = load_dataset("json", data_files=f"{data}/{stage}.jsonl", split="train", cache_dir=cache)
            rows.to_parquet(f"{out}/{stage}.parquet")


def to_json(shards: str, out: str) -> None:
    from datasets import load_dataset

    from toolgen_kit.pinned.datasets_fix import mend_datasets

    mend_datasets()
    for stage in _STAGES:
        with tempfile.TemporaryDirectory(dir=".") as cache:
            rows = load_dataset("parquet", data_files=f"{shards}/{stage}.parquet", split="train", cache_dir=cache)
            rows.to_json(f"{out}/{stage}.jsonl")


def to_array(data: str, out: str) -> None:
    """A plain script: load everything, rename the role, dump."""
    Path(out).mkdir(exist_ok=True)
    for stage in _STAGES:
        with Path(data, f"{stage}.jsonl").open("rb") as stream:
            rows = [json.loads(line) for line in stream]
        for turn in (turn for row in rows for turn in row["conversations"] if turn["role"] == "tool"):
            turn["role"] = "user"
        Path(out, f"{stage}.json").write_text(json.dumps(rows))


def classifier(data: str) -> None:
    """TF-IDF of words and pairs, with a linear SVM for each tool. The output is like `eval retrieval --json`."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer
    from sklearn.svm import LinearSVC

    from toolgen_kit.evaluation.retrieval import evaluate_retrieval
    from toolgen_kit.records.catalog import read_catalog
    from toolgen_kit.records.dialogue import read_records
    from toolgen_kit.records.queries import read_test_queries
    from toolgen_kit.retrieval.hits import Hit

    labels: dict[str, list[str]] = {}
    for _, record in read_records(Path(data, "retrieval.jsonl")):
        labels.setdefault(record.conversations[0].content, []).append(record.conversations[1].content)
    words, classes = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), MultiLabelBinarizer()
    model = OneVsRestClassifier(LinearSVC()).fit(words.fit_transform(labels), classes.fit_transform(labels.values()))
    tools = {tool.token: tool for tool in read_catalog(Path(data))}

    def retrieve(queries: list[str], k: int) -> list[list[Hit]]:
        best = classes.classes_[(-model.decision_function(words.transform(queries))).argsort()[:, :k]]
        return [[Hit(token, 0, tools[token]) for token in row] for row in best]

    print(json.dumps({"groups": evaluate_retrieval(retrieve, read_test_queries(Path(data)))}))


JOBS: dict[str, Callable[..., None]] = {
    job.__name__: job for job in (load, validate, tokens, tokenize, glaive, to_parquet, to_json, to_array, classifier)
}

if __name__ == "__main__":
    JOBS[sys.argv[1]](*sys.argv[2:])
