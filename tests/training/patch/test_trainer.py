"""The patched trainer beside LLaMA-Factory's own, on the same recipe and pack."""

import json
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import torch
import yaml
from command import kit
from llamafactory import hparams
from llamafactory.model import adapter
from llamafactory.train.sft import workflow
from llamafactory.train.tuner import export_model, run_exp
from safetensors.torch import load_file
from toolbench_files import lines
from transformers import TrainerCallback

from toolgen_kit.training.merge import check_merge
from toolgen_kit.training.pack import pack
from toolgen_kit.training.patch import limits, new_rows, passes, trainer
from toolgen_kit.training.patch.batch import collate
from toolgen_kit.training.patch.tree import build_tree

LORA = {"finetuning_type": "lora", "lora_target": "all", "additional_target": "embed_tokens,lm_head"}


@pytest.fixture
def recipe(tiny, sample_data, tmp_path, monkeypatch):
    """Each query has three tools. Plain SGD makes a step of the weights the gradient itself."""
    for module, name in ((workflow, "CustomSeq2SeqTrainer"), (adapter, "get_peft_model")):
        monkeypatch.setattr(module, name, getattr(module, name))  # put back afterwards
    rows = lines(sample_data / "retrieval.jsonl")
    turns = [[rows[at]["conversations"][0], rows[at - by]["conversations"][1]] for by in (0, 9, 30) for at in range(60)]
    (sample_data / "retrieval.jsonl").write_text("".join(json.dumps({"conversations": t}) + "\n" for t in turns))
    return {
        "model_name_or_path": str(tiny("qwen2", tools=True)),
        "template": "qwen",
        "do_train": True,
        "finetuning_type": "full",
        "dataset_dir": str(sample_data),
        "dataset": "toolgen_retrieval,toolgen_agent",
        "tokenized_path": str(tmp_path / "pack"),
        "cutoff_len": 1024,
        "neat_packing": True,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "max_steps": 3,
        "optim": "sgd",
        "learning_rate": 0.5,
        "max_grad_norm": 0.0,
        "logging_steps": 1,
        "use_cpu": True,
        "output_dir": str(tmp_path / "out"),
        "overwrite_output_dir": True,
        "report_to": "none",
    }


class Spy(TrainerCallback):
    def __init__(self):
        self.gradients, self.checkpointing = [], []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.gradients.append({n: p.grad.clone() for n, p in model.named_parameters() if p.requires_grad})
        self.checkpointing.append(model.is_gradient_checkpointing)


def losses(out):
    history = json.loads(Path(out, "trainer_state.json").read_text())["log_history"]
    return [entry[key] for entry in history for key in ("loss", "eval_loss") if key in entry]


def trained(recipe):
    run_exp(recipe, [spy := Spy()])
    return spy, losses(recipe["output_dir"])


@pytest.mark.parametrize(
    "settings",
    [
        {"val_size": 0.2, "eval_strategy": "steps", "eval_steps": 3},
        {"max_samples": 9, "max_steps": 4, "gradient_accumulation_steps": 3},  # an epoch ends with a shorter step
        {"neat_packing": False, "per_device_train_batch_size": 16, "disable_gradient_checkpointing": False},
        LORA | {"disable_gradient_checkpointing": False},
    ],
)
def test_each_step_has_the_stock_loss_and_gradients(recipe, settings, monkeypatch):
    pack(recipe := recipe | settings)
    stock, expected = trained(recipe)
    sizes = []
    monkeypatch.setattr(trainer, "collate", lambda rows: sizes.append(len(rows)) or collate(rows))
    trainer.install(recipe)
    patched, got = trained(recipe)
    assert (got, len(sizes) >= 6) == (pytest.approx(expected, rel=1e-5), True)
    torch.testing.assert_close(patched.gradients, stock.gradients, rtol=1e-3, atol=1e-6)
    assert patched.checkpointing == ["disable_gradient_checkpointing" in settings] * recipe["max_steps"]


def test_a_pack_keeps_a_query_with_all_of_its_tools_in_one_row(recipe):
    from datasets import load_from_disk

    report = pack(recipe | {"dataset": "toolgen_retrieval"})
    batches = [build_tree(collate([row])["examples"], len) for row in load_from_disk(recipe["tokenized_path"])["train"]]
    assert sum(int(((batch["labels"] != -100).sum(-1) >= 3).sum()) for batch in batches) == 60
    assert sum(batch["input_ids"].numel() for batch in batches) < report.tokens / 4


def test_an_unsupported_setting_turns_the_patch_off_and_says_so(recipe, capsys):
    pack(recipe := recipe | {"label_smoothing_factor": 0.1, "max_steps": 1})
    expected = trained(recipe)[1]
    trainer.install(recipe)
    assert trained(recipe)[1] == expected
    assert "patch is off, because the recipe sets `label_smoothing_factor`" in capsys.readouterr().err


def test_on_a_cpu_only_a_long_stage_is_compiled(recipe, monkeypatch):
    compiled = []
    monkeypatch.setattr(trainer, "compile_layers", compiled.append)
    pack(recipe := recipe | {"max_steps": 1})
    trainer.install(recipe)
    trained(recipe)
    assert not compiled
    monkeypatch.setattr(trainer, "_CPU_WORK_WORTH_COMPILING", 1e6)
    trained(recipe)
    assert len(compiled) == 1


def test_the_settings_that_turn_the_patch_off_exist():
    groups = (hparams.ModelArguments, hparams.DataArguments, hparams.FinetuningArguments, hparams.TrainingArguments)
    assert {*limits._SETTINGS, *limits._OWN_BATCHES} <= {field.name for group in groups for field in fields(group)}


def test_less_memory_gives_more_passes_then_checkpointing_and_changes_no_gradient(recipe, monkeypatch):
    pack(recipe)
    trainer.install(recipe)
    prepare, counts, spies = passes.Passes.prepare, [], []

    def counted(self, examples):
        counts[-1] += 1
        prepare(self, examples)

    monkeypatch.setattr(passes.Passes, "prepare", counted)
    for megabytes in (1000, 8, 1):
        monkeypatch.setattr(passes, "free_bytes", lambda *_, free=megabytes << 20: free)
        counts.append(0)
        spies.append(trained(recipe)[0])
        torch.testing.assert_close(spies[-1].gradients, spies[0].gradients)
    assert counts[0] < 6 < counts[1] < counts[2]  # the recipe has six batches
    assert (spies[0].checkpointing, spies[2].checkpointing) == ([False] * 3, [True] * 3)


def test_the_need_of_a_pass_is_not_underestimated(recipe, monkeypatch):
    train_on, ratios = trainer.TreeTrainer._train_on, []

    def measured(self, model, examples, *arguments):
        with torch.profiler.profile(profile_memory=True) as profile:
            loss = train_on(self, model, examples, *arguments)
        events = sorted((e.start_ns(), e.nbytes()) for e in profile.profiler.kineto_results.events() if e.nbytes())
        ratios.append(torch.tensor([size for _, size in events]).cumsum(0).max() / self.passes.bytes_needed(examples))
        return loss

    monkeypatch.setattr(trainer.TreeTrainer, "_train_on", measured)
    pack(recipe)
    trainer.install(recipe)
    trained(recipe)
    assert 0.2 < min(ratios) <= max(ratios) < 1.1


@pytest.mark.parametrize("settings", [{"optim": "adalomo"}, {"optim": "galore_adamw_layerwise"}, {"use_badam": True}])
def test_an_optimizer_that_acts_during_the_backward_pass_keeps_the_recipes_batches(settings):
    assert limits.keeps_its_batches(settings)
    assert not limits.keeps_its_batches({"optim": "adamw_torch", "disable_gradient_checkpointing": True})


@pytest.mark.parametrize("tied", [False, True])
def test_new_rows_only_changes_no_other_row_and_goes_on_and_merges_under_stock(recipe, tiny, tmp_path, tied):
    base = tiny("qwen2", tools=True, tied=tied)
    pack(recipe := recipe | LORA | {"model_name_or_path": str(base)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adapter, "get_peft_model", adapter.get_peft_model)
        new_rows.install()
        trained(recipe)
    spy, _ = trained(recipe | {"adapter_name_or_path": recipe["output_dir"], "output_dir": str(tmp_path / "next")})
    assert {len(g) for name, g in spy.gradients[0].items() if "lora_" not in name} == {26}
    merge = {key: recipe[key] for key in ("model_name_or_path", "template")} | {"export_dir": str(tmp_path / "merged")}
    export_model(merge | {"adapter_name_or_path": str(tmp_path / "next")})
    check_merge(tmp_path / "merged", base, [tmp_path / "next"])
    before, after = (load_file(folder / "model.safetensors") for folder in (base, tmp_path / "merged"))
    for name in ["model.embed_tokens.weight"] if tied else ["model.embed_tokens.weight", "lm_head.weight"]:
        changed = (before[name] != after[name]).any(dim=1)
        assert (changed[:-26].any(), changed[-26:].sum() > 10) == (False, True)


def test_two_processes_train_as_one_does_and_as_stock_does(recipe, tmp_path, monkeypatch):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe | {"disable_shuffling": True}))
    pack(recipe)
    one, expected = trained(recipe | {"disable_shuffling": True, "gradient_accumulation_steps": 4, "max_steps": 2})
    for name, value in {"FORCE_TORCHRUN": "1", "NPROC_PER_NODE": "2"}.items():
        monkeypatch.setenv(name, value)
    status, text = kit("train", "r.yaml", "output_dir=two", "ddp_backend=gloo", "max_steps=2", prelude="", cwd=tmp_path)
    assert (status, "patch is off" in text, len(one.gradients)) == (0, False, 2), text
    assert losses(tmp_path / "two") == pytest.approx(expected, rel=1e-5)
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("out", "two"))
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-6)


COMPILED = """
from torch._dynamo.utils import counters
from toolgen_kit.training.patch import start, trainer

trainer._CPU_WORK_WORTH_COMPILING = 0
start.main()
assert counters["frames"]["ok"] == counters["frames"]["total"] > 0, counters
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_two_processes_with_compiled_layers_train_as_stock_does(recipe, tmp_path):
    recipe |= LORA | {"disable_shuffling": True, "max_steps": 2}  # DDP would fill up a third with repeated rows
    pack(recipe)
    _, expected = trained(recipe | {"gradient_accumulation_steps": 4})
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe | {"output_dir": "two", "ddp_backend": "gloo"}))
    (tmp_path / "compiled.py").write_text(COMPILED)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*torchrun, "--local-addr=127.0.0.1", "compiled.py", "r.yaml"], cwd=tmp_path, check=True)
    assert losses(tmp_path / "two") == pytest.approx(expected, rel=1e-5)
    weights = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("out", "two"))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-5)
