"""Every one-GPU pipeline runs to its last merge on a GPU, with its own settings and a shrunken random model."""

import json
import os
from pathlib import Path

import pytest
import torch
from toolbench_files import ROOT, SAMPLE

from toolgen_kit import convert_functioncall, convert_toolbench, new_workspace, run_pipeline
from toolgen_kit.benchmarks.stand_ins import one_gpu_pipelines, train_tokenizer, write_stand_in
from toolgen_kit.training.patch import trainer
from toolgen_kit.training.pipeline import load_pipeline
from toolgen_kit.training.rehearsal.shrink import write_shrunken_model

ON_CPU = "GPU_TESTS_ON_CPU" in os.environ
pytestmark = pytest.mark.skipif(not (ON_CPU or torch.cuda.is_available()), reason="needs a GPU, or GPU_TESTS_ON_CPU=1")


def first_steps(pipeline, **options):
    """Run a pipeline, and return the loss and the gradient norm of each stage's first optimizer step."""
    overrides = ["model_name_or_path=small", "embedder=null", "max_steps=2", "logging_steps=1", f"use_cpu={ON_CPU}"]
    if any("tool_format" in step.recipe for step in load_pipeline(pipeline)):
        overrides.append("tool_format=null")  # a stand-in has no chat template
    run_pipeline(pipeline, overrides=overrides, **options)
    stages = [step for step in load_pipeline(pipeline) if step.kind == "train"]
    logs = [json.loads((stage.out / "trainer_state.json").read_text())["log_history"][0] for stage in stages]
    Path("saves").rename(f"saves.{len(options)}")
    return [float(log[key]) for log in logs for key in ("loss", "grad_norm")]


@pytest.mark.parametrize("name", one_gpu_pipelines())
def test_a_pipeline_trains_with_the_compiled_patch_as_it_does_under_stock(name, tmp_path, monkeypatch):
    new_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    steps = load_pipeline(pipeline := f"recipes/{name}")
    if any(step.name == "retrieval" for step in steps):
        convert_toolbench(
            tools=SAMPLE / "tools", queries=SAMPLE / "queries.json", answers=SAMPLE / "answers", out="data"
        )
    else:
        convert_functioncall(ROOT / "examples/functioncall-sample", out="data")
    words = train_tokenizer((path.read_text() for path in Path("data").glob("*.jsonl")), 2000)
    write_stand_in(steps[0].recipe["model_name_or_path"], words, Path("real"), full_vocabulary=False)
    write_shrunken_model(Path("real"), Path("small"))

    monkeypatch.setattr(trainer, "_STEPS_WORTH_COMPILING", 1)
    monkeypatch.setattr(trainer, "_CPU_WORK_WORTH_COMPILING", 0)
    assert first_steps(pipeline) == pytest.approx(first_steps(pipeline, stock=True), rel=0.02)
