"""Train SmolLM2-135M to call functions, adding one kind of made-up data at a time, and score it on BFCL.

python -m benchmarks.judgement FUNCTIONCALL_DIR WILD_DIR WORK_DIR [train] [prompts] [bfcl] [base]

`train` and `prompts` score held-out records. `bfcl` scores the last model, and `base` the untrained one.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from unittest import mock

from msgspec.structs import replace

import toolgen_kit as kit
from toolgen_kit.benchmarks.prompts import PROMPTS
from toolgen_kit.benchmarks.timing import KIT, measure, row
from toolgen_kit.converters.functioncall.augment.shares import SHARES
from toolgen_kit.evaluation.cases import Case
from toolgen_kit.evaluation.functioncall import CallScores, CaseResult, evaluate, load_cases
from toolgen_kit.evaluation.held_out import held_out_cases
from toolgen_kit.inference.constraints import Vocabulary, constrain
from toolgen_kit.inference.engine import GenerationTask
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.storage.files import decode, write_lines

PIPELINE = "recipes/smollm2-135m-cpu-functioncall"
BASE = "saves/smollm2-135m-cpu-functioncall/base"
"""The untrained model in float32, which `train` saves."""
ROUND = ["cutoff_len=768", "gradient_accumulation_steps=2", "max_steps=75", "learning_rate=5e-4", "save_strategy=no"]
ROWS_WITH_SEVERAL_CALLS = 200
"""Seal-Tools has 1,000. They are long, and would crowd out the other records."""
HELD_OUT_CASES, BASE_CASES = 32, 10
MAX_TOKENS = 400

Sets = Mapping[str, Sequence[Case]]


def convert_sources(functioncall: Path, seal: Path) -> None:
    """Write the real English records to `real`. The other files' records are too long for a CPU's budget."""
    glaive = json.loads((functioncall / "glaive_toolcall_en_demo.json").read_bytes())
    rows = [json.loads(line) for name in ("dev", "test_in_domain") for line in (seal / f"{name}.jsonl").open()]
    several = [each for each in rows if len(each["calling"]) > 1][:ROWS_WITH_SEVERAL_CALLS]
    write_lines(Path("glaive.jsonl"), (each for each in glaive if json.loads(each["tools"] or "[]")))
    write_lines(Path("seal.jsonl"), [*(each for each in rows if len(each["calling"]) == 1), *several])
    sources = [Path("glaive.jsonl"), Path("seal.jsonl"), functioncall / "openai_legacy_stock.jsonl"]
    kit.convert_functioncall(sources, tools=seal / "tool.jsonl", held_out=0.12, augment="none", out="real")


def held_out_sets(limit: int) -> Sets:
    """Return first requests of the held-out records: those with one call, and what each kind makes of them."""
    shutil.copyfile("real/held-out.jsonl", "unseen.jsonl")
    sets = {}
    for kind in ("real", *SHARES):
        kit.convert_functioncall("unseen.jsonl", augment={} if kind == "real" else {kind: 1}, out="cases")
        records = (record for _, record in read_records(Path("cases/functioncall.jsonl")))
        write_lines(Path("kind.jsonl"), (each for each in records if kind == "real" or kind in each.augmented))
        cases = [case for case in held_out_cases(Path("kind.jsonl")) if case.id.endswith(" message 2")]
        if kind in ("real", "distractors", "renamed"):
            cases = [case for case in cases if len(case.calls) == 1]
        sets[kind] = cases[:: max(len(cases) // limit, 1)][:limit]
    return sets


def run_cases(
    model: kit.LocalModel, sets: Sets, label: str, max_tokens: int = MAX_TOKENS
) -> dict[str, list[CaseResult]]:
    """Return each set's results. They are saved with the replies, so an interrupted benchmark resumes."""
    if not (saved := Path(f"replies.{label}.jsonl")).exists():
        scores = evaluate(model, {name: list(cases) for name, cases in sets.items()}, max_tokens=max_tokens, workers=8)
        write_lines(saved, scores.values())
    lines = saved.read_bytes().splitlines()
    return {name: decode(line, CallScores).results for name, line in zip(sets, lines, strict=True)}


def percent(results: Iterable[CaseResult]) -> float:
    return round(100 * mean(result.verdict == "right" for result in results), 1)


def train() -> None:
    """Each round continues the adapter of the one before, on newly drawn records with one more kind."""
    sets = held_out_sets(HELD_OUT_CASES)
    row("added", "minutes", *(f"{name} ({len(cases)})" for name, cases in sets.items()))
    for number, added in enumerate(["nothing", *SHARES]):
        shares = dict(list(SHARES.items())[:number])
        kit.convert_functioncall("real", augment=shares, seed=number, out=f"data.{number}")
        stage = [f"tokenized_path=pack.{number}", f"output_dir=adapter.{number}", f"seed={number}", *ROUND]
        if number:
            stage.append(f"adapter_name_or_path=adapter.{number - 1}")
        settings = [f"dataset_dir=data.{number}", *(f"functioncall.{setting}" for setting in stage)]
        settings += [f"merge.adapter_name_or_path=adapter.{number}", f"merge.export_dir=model.{number}"]
        measure(KIT, "run", PIPELINE, *settings)
        minutes = json.loads(Path(f"adapter.{number}/train_results.json").read_bytes())["train_runtime"] / 60
        results = run_cases(kit.LocalModel(f"model.{number}"), sets, f"{number}")
        row(added, f"{minutes:.1f}", *map(percent, results.values()))


def prompted(sets: Sets, prompt: str) -> Sets:
    return {name: [replace(case, request=PROMPTS[prompt](case.request)) for case in sets[name]] for name in sets}


def choose_prompt() -> None:
    """Choose by the cases that need one call, or a prompt that never gets a call would win."""
    sets = held_out_sets(HELD_OUT_CASES // 2)
    sets = {name: sets[name] for name in ("real", "distractors")}
    model, means = kit.LocalModel(BASE), {}
    row("the untrained model's prompt", *sets)
    for prompt in PROMPTS:
        scores = list(map(percent, run_cases(model, prompted(sets, prompt), prompt, max_tokens=100).values()))
        row(prompt, *scores)
        means[prompt] = mean(scores)
    Path("best_prompt.txt").write_text(max(means, key=means.__getitem__))


@contextmanager
def watching_the_constraint() -> Iterator[dict[str, bool]]:
    """Yield whether the constraint has refused a token, by the last turn of each request that had a constraint."""
    has_refused: dict[str, bool] = {}

    def watched(task: GenerationTask, vocabulary: Vocabulary) -> Callable[[int], bool] | None:
        if not (take := constrain(task, vocabulary)):
            return None
        has_refused.setdefault(request := task.turns[-1].content, False)

        def watched_take(id_: int) -> bool:
            if not (is_allowed := take(id_)):
                has_refused[request] = True
            return is_allowed

        return watched_take

    with mock.patch("toolgen_kit.inference.local.constrain", watched):
        yield has_refused


def score(name: str, sets: Sets) -> None:
    """A greedy reply in which the constraint refused no token is the same without it, so it is generated once."""
    model = kit.LocalModel(name)
    row(name, "cases", "constrained", "unconstrained")
    for title, cases in sets.items():
        with watching_the_constraint() as has_refused:
            [constrained] = run_cases(model, {title: cases}, f"{Path(name).name}.{title}").values()
        changed = [case for case in cases if has_refused.get(case.request["messages"][-1]["content"], True)]
        free = evaluate(model, {title: changed}, max_tokens=MAX_TOKENS, workers=8, constrained=False)[title].results
        unconstrained = {result.id: result for result in [*constrained, *free]}
        row(title, len(cases), percent(constrained), percent(unconstrained.values()))


def main(functioncall: Path, wild: Path, work: Path, parts: Sequence[str]) -> None:
    if not work.exists():
        kit.new_workspace(work)
    os.chdir(work)
    if not Path("real").exists():
        convert_sources(functioncall, wild / "seal-tools")
    bfcl = [functioncall / "bfcl", wild / "bfcl"]
    if "train" in parts:
        train()
    if "prompts" in parts:
        choose_prompt()
    if "bfcl" in parts:
        score(f"model.{len(SHARES)}", load_cases(bfcl=bfcl, scenarios=True))
    if "base" in parts:
        sets = load_cases(bfcl=bfcl, scenarios=True, limit=BASE_CASES)
        score(BASE, prompted(sets, Path("best_prompt.txt").read_text()))


if __name__ == "__main__":
    functioncall, wild, work = (Path(path).resolve() for path in sys.argv[1:4])
    main(functioncall, wild, work, sys.argv[4:] or ["train", "prompts", "bfcl", "base"])
