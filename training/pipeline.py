"""Load a pipeline: a folder of numbered recipes, with each override applied to the steps that it concerns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from toolgen_kit.models import loading
from toolgen_kit.storage.errors import UsageError
from toolgen_kit.storage.files import StrPath
from toolgen_kit.training.recipe import Recipe, listed, load_recipe

STEP_FILE = re.compile(r"(\d+)_(.+)\.ya?ml")
_OUTPUT_KEYS = {"tokens": "out", "train": "output_dir", "merge": "export_dir"}
_ONE_STEP_ONLY = (*_OUTPUT_KEYS.values(), "tokenized_path", "adapter_name_or_path", "dataset", "eval_dataset")
TOKEN_KEYS = frozenset(
    {
        "model_name_or_path",
        "dataset_dir",
        "tokens",
        "out",
        "untie",
        "float32",
        "random_rows",
        "computed_rows",
        "chat_template",
        "embedder",
        "replay",
    }
)


@dataclass(frozen=True)
class PipelineStep:
    """One recipe of a pipeline: token init, a training stage, or a merge."""

    name: str
    recipe: Recipe
    path: Path
    starts_from_own_output: bool = False
    """Whether its model is what a later step of its pipeline wrote in an earlier run."""

    @property
    def kind(self) -> Literal["tokens", "train", "merge"]:
        return "tokens" if "tokens" in self.recipe else "merge" if "export_dir" in self.recipe else "train"

    def required(self, key: str) -> str:
        if not self.recipe.get(key):
            raise UsageError(f"step {self.name} has no `{key}`; add it to the recipe", key=key)
        return str(self.recipe[key])

    @property
    def output_key(self) -> str:
        return _OUTPUT_KEYS[self.kind]

    @property
    def out(self) -> Path:
        return Path(self.required(self.output_key))

    @property
    def data(self) -> Path:
        return Path(str(self.recipe.get("dataset_dir", "data")))

    @property
    def token_list(self) -> Path:
        return self.data / self.required("tokens")

    @property
    def replayed(self) -> list[Path]:
        """The earlier data folders whose records a token step carries over to its own."""
        return [Path(name) for name in listed(self.recipe.get("replay"))]

    @cached_property
    def base(self) -> Path:
        return loading.locate(self.required("model_name_or_path"), revision=self.recipe.get("model_revision"))

    @property
    def adapters(self) -> list[Path]:
        return [Path(name) for name in listed(self.recipe.get("adapter_name_or_path"))]

    @property
    def start(self) -> Path:
        """The folder whose metadata this step inherits: its last adapter, or else its model."""
        return (self.base, *self.adapters)[-1]

    @property
    def continued_adapter(self) -> Path | None:
        """The adapter that this stage trains further, if it does not start a new one."""
        return self.adapters[-1] if self.adapters and not self.recipe.get("create_new_adapter") else None


def require_token_keys(step: PipelineStep) -> None:
    if unknown := sorted(step.recipe.keys() - TOKEN_KEYS - {"template"}):
        known = ", ".join(sorted({*TOKEN_KEYS, "template"}))
        raise UsageError(f"step {step.name} has no setting `{unknown[0]}`; it takes {known}", key=unknown[0])


def load_step(path: Path, overrides: Sequence[str] = ()) -> PipelineStep:
    match = STEP_FILE.fullmatch(path.name)
    return PipelineStep(match[2] if match else path.stem, load_recipe(path, overrides), path)


def load_pipeline(folder: StrPath, overrides: Sequence[str] = (), until: str | None = None) -> list[PipelineStep]:
    """Return the steps in order, up to the one named `until`.

    `step.key=value` changes one step. `key=value` changes every training step, and the others where they have that
    key. `model_name_or_path` changes the first step, and those that name the same base model.
    """
    folder = Path(folder)
    matches = [match for path in folder.glob("*") if (match := STEP_FILE.fullmatch(path.name))]
    files = {match[2]: folder / match[0] for match in sorted(matches, key=lambda match: (int(match[1]), match[2]))}
    if not files or len(files) != len(matches):
        raise UsageError(
            f"{folder} is not a pipeline; it needs numbered recipes with distinct names, like 1_retrieval.yaml"
        )
    original = {name: PipelineStep(name, load_recipe(path), path) for name, path in files.items()}

    chosen: dict[str, list[str]] = {name: [] for name in files}
    # One step's own override is applied last, so that it wins.
    for override in sorted(overrides, key=lambda override: "." in override.partition("=")[0]):
        key = override.partition("=")[0]
        if "." in key:
            name, _, override = override.partition(".")
            names = [_require_step(name, files)]
        elif key in _ONE_STEP_ONLY:
            raise UsageError(f"each step needs its own `{key}`; write STEP.{override}, with one of {', '.join(files)}")
        elif key == "model_name_or_path":
            first = next(iter(original.values()))
            names = [name for name, step in original.items() if step.recipe.get(key) == first.recipe.get(key)]
        elif key == "dataset_dir":
            names = [name for name, step in original.items() if step.kind != "merge"]
        else:
            kind = "tokens" if key in TOKEN_KEYS else "merge" if key.startswith(("export_", "infer_")) else "train"
            names = [name for name, step in original.items() if step.kind == kind or key in step.recipe]
        for name in names:
            chosen[name].append(override)

    steps = [PipelineStep(name, load_recipe(path, chosen[name]), path) for name, path in files.items()]
    for step in steps:
        _move_pack_with_data(step.recipe, original[step.name].recipe)
    written = {Path(str(step.recipe.get(step.output_key))).resolve() for step in steps[1:]}
    if Path(str(steps[0].recipe.get("model_name_or_path"))).resolve() in written:
        steps[0] = replace(steps[0], starts_from_own_output=True)
    return steps[: list(files).index(_require_step(until, files)) + 1] if until else steps


def _move_pack_with_data(recipe: Recipe, original: Recipe) -> None:
    """If `dataset_dir` is overridden, move a `tokenized_path` that was inside the old one into the new one."""
    pack = Path(str(recipe.get("tokenized_path")))
    data = str(original.get("dataset_dir", "data"))
    if recipe.get("tokenized_path") == original.get("tokenized_path") and pack.is_relative_to(data):
        recipe["tokenized_path"] = Path(str(recipe.get("dataset_dir", data)), pack.relative_to(data)).as_posix()


def _require_step(name: str, steps: dict[str, Path]) -> str:
    if name not in steps:
        raise UsageError(f"there is no step {name!r}; the steps are {', '.join(steps)}")
    return name
