"""Run a pipeline: skip what is current, resume what was interrupted, redo what is outdated."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from toolgen_kit.records import outputs
from toolgen_kit.records.errors import DataError, UsageError
from toolgen_kit.records.files import Progress, no_progress, read_json
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.tokens import source
from toolgen_kit.tokens.checkpoint import init_tokens
from toolgen_kit.training.launch import llamafactory, require_known_keys
from toolgen_kit.training.pack import pack, records_fingerprint
from toolgen_kit.training.pipeline import TOKEN_KEYS, Step
from toolgen_kit.training.recipe import data_settings

Say = Callable[[str], None]
# Keys that start with one of these can change without making a stage outdated.
_NOT_THE_RESULT = (
    *("logging_", "report_to", "run_name", "plot_loss", "disable_tqdm", "dataloader_", "ddp_timeout"),
    *("save_steps", "save_strategy", "save_total_limit", "tokenized_path", "output_dir", "export_dir"),
)
_TRAINER_STATE = "trainer_state.json"


def run_pipeline(steps: Sequence[Step], say: Say = print, progress: Progress = no_progress) -> list[str]:
    """Bring the output of each step up to date. Return the names of the steps that had work to do."""
    if int(os.environ.get("NNODES", 1)) > 1:
        raise UsageError("`run` drives one machine; on several, `pack` once and start `llamafactory-cli train` on each")
    for step in steps:
        _require_inputs(step, steps)
    check_keys = cache(partial(_require_known_keys, steps))  # slow to start, so only once there is work to do
    done = []
    for step in steps:
        tell = partial(_tell, say, step)
        if step.kind == "tokens":
            worked = _init(step, tell)
        elif worked := not outputs.is_current(step.out, step.kind, made_from := _fingerprint(step)):
            check_keys()
            outputs.require_own(step.out, step.kind)
            if step.kind == "train":
                _train(step, made_from, tell, progress)
            else:
                _merge(step, made_from, tell)
        if worked:
            done.append(step.name)
        else:
            tell(f"{step.out} is current")
    return done


def _tell(say: Say, step: Step, message: str) -> None:
    say(f"{step.name}: {message}")


def _require_inputs(step: Step, steps: Sequence[Step]) -> None:
    if sum(other.out == step.out for other in steps) > 1:
        raise UsageError(f"two steps write {step.out}; give each its own folder")
    if step.kind == "train":
        try:
            settings = data_settings(step.recipe)
            settings.record_files(settings.dataset)
        except UsageError as error:
            raise UsageError(f"step {step.name}: {error}. `--until STEP` runs only the steps up to STEP") from None
    elif step.kind == "tokens" and (unknown := sorted(step.recipe.keys() - TOKEN_KEYS)):
        raise UsageError(f"step {step.name} has no setting `{unknown[0]}`; it takes {', '.join(sorted(TOKEN_KEYS))}")


def _require_known_keys(steps: Sequence[Step]) -> None:
    for step in steps:
        if step.kind != "tokens":
            require_known_keys("train" if step.kind == "train" else "export", step.recipe, step.name)


def _base(step: Step) -> Path:
    return source.locate(step.required("model_name_or_path"), revision=step.recipe.get("model_revision"))


def _adapters(step: Step) -> list[Path]:
    return [Path(name.strip()) for name in (step.recipe.get("adapter_name_or_path") or "").split(",") if name]


def _fingerprint(step: Step) -> str:
    settings = {key: value for key, value in step.recipe.items() if not key.startswith(_NOT_THE_RESULT)}
    models = [source.identity(folder) for folder in (_base(step), *_adapters(step))]
    records = records_fingerprint(data_settings(step.recipe)) if step.kind == "train" else None
    return outputs.fingerprint(settings, models, records)


def _init(step: Step, say: Say) -> bool:
    tokens = read_tokens(Path(str(step.recipe.get("dataset_dir", "data")), step.required("tokens")))
    flags = {key: bool(step.recipe.get(key)) for key in ("untie", "float32")}
    if result := init_tokens(step.required("model_name_or_path"), tokens, step.out, **flags):
        say(f"added {result.added:,} tokens, in {step.out}")
    return result is not None


def _train(step: Step, made_from: str, say: Say, progress: Progress) -> None:
    report = pack(step.recipe, progress)
    say(report.summary())
    if report.has_tool_tokens:
        _require_trainable_rows(step)

    manifest = outputs.read_manifest(step.out, "train")
    if manifest and manifest.fingerprint != made_from and any(step.out.glob("[!.]*")):
        say(f"its inputs have changed; the earlier result is now {outputs.set_aside(step.out)}")
    with outputs.staging(step.out):  # for its lock: LLaMA-Factory writes in place, so that it can resume
        outputs.write_manifest(step.out, "train", outputs.Manifest(made_from, {}, complete=False))
        checkpoint = _last_checkpoint(step.out)
        say(f"resuming from {checkpoint}" if checkpoint else "training")
        resume = {"resume_from_checkpoint": str(checkpoint)} if checkpoint else {}
        llamafactory("train", step.recipe | {"overwrite_output_dir": True} | resume)
        weights = {path.name: path.stat().st_size for path in sorted(step.out.glob("*.safetensors"))}
        if not weights:
            raise DataError(f"step {step.name} saved no weights; set `do_train: true`")
        outputs.write_manifest(step.out, "train", outputs.Manifest(made_from, weights, complete=True))

    history = read_json(step.out / _TRAINER_STATE, dict[str, Any])["log_history"]
    losses = [entry["loss"] for entry in history if "loss" in entry]
    say(f"saved {step.out}" + (f"; the logged loss went from {losses[0]:.3g} to {losses[-1]:.3g}" if losses else ""))


def _require_trainable_rows(step: Step) -> None:
    """peft passes over an `additional_target` that names no module, and the tool tokens would never be learned."""
    if step.recipe.get("finetuning_type", "lora") != "lora":
        return
    if (adapters := _adapters(step)) and not step.recipe.get("create_new_adapter"):
        trained = read_json(adapters[-1] / "adapter_config.json", dict[str, Any]).get("modules_to_save") or []
    else:
        named = step.recipe.get("additional_target") or []
        trained = [name.strip() for name in named.split(",")] if isinstance(named, str) else named
    needed = source.vocabulary_modules(source.skeleton(_base(step)))
    if not all(any(module.endswith(name) for name in trained) for module in needed):
        names = ",".join(module.rpartition(".")[2] for module in needed)
        raise UsageError(f"step {step.name} would leave the tool tokens' rows frozen; set additional_target={names}")


def _last_checkpoint(out: Path) -> Path | None:
    """LLaMA-Factory would take the newest even if a kill left it half saved. The trainer writes its state last."""
    whole = {}
    for state in out.glob(f"checkpoint-*/{_TRAINER_STATE}"):
        with suppress(DataError):
            whole[read_json(state, dict[str, Any])["global_step"]] = state.parent
    return whole[max(whole)] if whole else None


def _merge(step: Step, made_from: str, say: Say) -> None:
    from toolgen_kit.training.merge import check_merge, correct_configs

    say("merging" if _adapters(step) else "exporting")
    with outputs.staging(step.out) as staged:
        llamafactory("export", step.recipe | {"export_dir": str(staged)})
        correct_configs(staged)
        distance = check_merge(staged, _base(step), _adapters(step)) if _adapters(step) else None
        outputs.publish(staged, step.out, "merge", made_from)
    say(f"saved {step.out}" + ("" if distance is None else f"; its logits are within {distance:.1g} of the adapter's"))
