"""Measure the recipes on one GPU, with random weights of the real shapes. Nothing is downloaded.

python -m benchmarks.training --gpu [speed] [memory] [--toolgen DATA] [--functioncall DATA]

Each DATA is a converted data folder. Without one, the kit's samples are used, whose records are short.
"""

import argparse
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig

import toolgen_kit as kit
from toolgen_kit.benchmarks import memory
from toolgen_kit.benchmarks.samples import LENGTHS, PAPER_ROWS, write_sample
from toolgen_kit.benchmarks.stand_ins import standalone_stages, train_tokenizer, write_random_weights, write_stand_in
from toolgen_kit.benchmarks.steps import Runner, Steps, peak_operations
from toolgen_kit.benchmarks.timing import row
from toolgen_kit.models.estimate import Estimator
from toolgen_kit.records.dialogue import read_records
from toolgen_kit.records.toolgen import looks_like_token, read_tokens
from toolgen_kit.training.recipe import Recipe

ROOT = Path(__file__).resolve().parents[1]
STEP_ROWS = {"memorization": 128, "retrieval": 128, "agent": 64, "functioncall": 64}
"""The rows of the published layout in an optimizer step of the recipes."""
STOCK_BATCH_TOKENS = {"packed": 4096, "packed, with Liger": 6144}
"""The largest batches that fit in 80 GB without gradient checkpointing."""


def speed(pipeline: str, data: Path, words: Tokenizer) -> None:
    """Time the same optimizer step of each stage with the patch, and with stock LLaMA-Factory's fastest setups."""
    tools = read_tokens(data / "tokens.txt") if (data / "tokens.txt").exists() else []
    name, stages = standalone_stages(pipeline)
    shutil.rmtree("model", ignore_errors=True)
    write_stand_in(name, words, Path("model"), full_vocabulary=True, tools=tools)
    write_random_weights(AutoConfig.from_pretrained("model"), Path("model"))
    rows = {stage: write_sample(stage, STEP_ROWS[stage], Estimator(Path("model")), data, Path()) for stage in stages}

    def recipe(stage: str, layout: str) -> Recipe:
        """An epoch over the sample is one optimizer step."""
        settings = stages[stage] | {"dataset": f"{stage}.{layout}.jsonl", "tokenized_path": f"{stage}.{layout}"}
        kit.pack(settings := settings | {"cutoff_len": LENGTHS[stage], "gradient_accumulation_steps": 1000})
        return settings

    with Runner(patched=True) as runner:
        ours = [runner.run(recipe(stage, "kit"), 6) for stage in stages]
    theirs = []
    for setup, tokens in STOCK_BATCH_TOKENS.items():
        tuned = {"disable_gradient_checkpointing": True, "enable_liger_kernel": "Liger" in setup}
        batches = {stage: {"per_device_train_batch_size": tokens // LENGTHS[stage]} for stage in stages}
        with Runner(patched=False) as runner:
            theirs.append([runner.run(recipe(stage, "published") | tuned | batches[stage], 3) for stage in stages])

    def cell(steps: Steps) -> str:
        return f"{steps.seconds:.3f} s, loss {steps.loss:.3f}, gradient norm {steps.gradient_norm:.2f}"

    peak = peak_operations()
    row(pipeline, "`train`", *STOCK_BATCH_TOKENS, "speed-up", f"share of {peak / 1e12:.0f} TFLOP/s")
    totals = np.zeros(2)
    for stage, patched, *stock in zip(stages, ours, *theirs, strict=True):
        times = np.array([patched.seconds, min(steps.seconds for steps in stock)])
        totals += times * PAPER_ROWS.get(stage, 1) / rows[stage]
        share = patched.operations / patched.seconds / peak
        row(
            f"{stage}, {rows[stage]} rows", *map(cell, (patched, *stock)), f"{times[1] / times[0]:.1f}x", f"{share:.0%}"
        )
    row("all, at the paper's sizes", "", "", "", f"{totals[1] / totals[0]:.1f}x", "")


def convert_samples(options: argparse.Namespace) -> tuple[Path, Path]:
    if not (toolgen := options.toolgen):
        sample, toolgen = ROOT / "examples/sample", Path("toolgen").resolve()
        kit.convert_toolbench(
            tools=sample / "tools", queries=sample / "queries.json", answers=sample / "answers", out=toolgen
        )
    if not (functioncall := options.functioncall):
        kit.convert_functioncall(ROOT / "examples/functioncall-sample", out=(functioncall := Path("calls").resolve()))
    return toolgen, functioncall


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "memory"])
    for option in ("--toolgen", "--functioncall"):
        parser.add_argument(option, type=lambda path: Path(path).resolve())
    options = parser.parse_args(arguments)
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        toolgen, functioncall = convert_samples(options)
        files = [*(toolgen / f"{stage}.jsonl" for stage in PAPER_ROWS), functioncall / "functioncall.jsonl"]
        texts = (turn.content for path in files for _, record in read_records(path) for turn in record.conversations)
        words = train_tokenizer((text for text in texts if not looks_like_token(text)), 30_000)
        if "speed" in options.parts:
            speed("qwen3-4b-lora", toolgen, words)
            speed("qwen3-4b-functioncall", functioncall, words)
        if "memory" in options.parts:
            memory.main()
