"""Stand-ins for the recipes' models, which need no download: their real shapes and control tokens."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from toolgen_kit.training.pipeline import load_pipeline
from toolgen_kit.training.recipe import Recipe

_RECIPES = Path(__file__).resolve().parents[1] / "recipes"


@dataclass(frozen=True)
class Family:
    """A tokenizer's control tokens. The first special one ends a text."""

    special: tuple[str, ...]
    ordinary: tuple[str, ...] = ()
    start: str | None = None


@dataclass(frozen=True)
class StandIn:
    family: Family
    config: dict[str, Any]
    spare_rows: int = 0
    """How many more rows the embeddings have than the tokenizer has tokens."""


def _config(model_type: str, *shape: int, **others: Any) -> dict[str, Any]:
    keys = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
    keys += ["num_attention_heads", "num_key_value_heads", "head_dim"]
    return {"model_type": model_type, **dict(zip(keys, shape, strict=True)), "max_position_embeddings": 8192, **others}


_CHATML = "<|im_end|>", "<|im_start|>"
_QWEN2 = Family((*_CHATML, "<|endoftext|>"), ("<tool_call>", "</tool_call>"))
_QWEN3 = Family(_QWEN2.special, (*_QWEN2.ordinary, "<tool_response>", "</tool_response>", "<think>", "</think>"))
_HEADERS = "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"
_LLAMA3 = Family(("<|end_of_text|>", "<|eot_id|>", *_HEADERS), start=_HEADERS[0])
_LLAMA3_2 = Family(("<|eot_id|>", "<|end_of_text|>", "<|eom_id|>", "<|python_tag|>", *_HEADERS), start=_HEADERS[0])
_GEMMA3 = Family(("<eos>", "<bos>", "<pad>", "<start_of_turn>", "<end_of_turn>", "<image_soft_token>"), start="<bos>")
_TIED = {"tie_word_embeddings": True}
STAND_INS = {
    "Qwen/Qwen3-4B-Instruct-2507": StandIn(_QWEN3, _config("qwen3", 151_936, 2560, 9728, 36, 32, 8, 128, **_TIED), 267),
    "Qwen/Qwen2.5-3B-Instruct": StandIn(_QWEN2, _config("qwen2", 151_936, 2048, 11_008, 36, 16, 2, 128, **_TIED), 271),
    "meta-llama/Llama-3.2-3B-Instruct": StandIn(
        _LLAMA3_2, _config("llama", 128_256, 3072, 8192, 28, 24, 8, 128, **_TIED)
    ),
    "meta-llama/Meta-Llama-3-8B": StandIn(_LLAMA3, _config("llama", 128_256, 4096, 14_336, 32, 32, 8, 128)),
    "google/gemma-3-1b-it": StandIn(
        _GEMMA3, _config("gemma3_text", 262_144, 1152, 6912, 26, 4, 1, 256, sliding_window=512, **_TIED), -1
    ),
    "dphn/dolphin-2.6-mistral-7b": StandIn(
        Family((*_CHATML, "<s>"), start="<s>"),
        _config("mistral", 32_001, 4096, 14_336, 32, 32, 8, 128, sliding_window=None),
    ),
}


def one_gpu_pipelines() -> list[str]:
    recipes = sorted(_RECIPES.glob("*/1_*.yaml"))
    pipelines = {path.parent.name: load_pipeline(path.parent) for path in recipes}
    return [
        name
        for name, steps in pipelines.items()
        if steps[0].recipe["model_name_or_path"] in STAND_INS and not any("deepspeed" in step.recipe for step in steps)
    ]


def standalone_stages(pipeline: str) -> tuple[str, dict[str, Recipe]]:
    """Return a pipeline's base model, and each stage's recipe, changed to start a new adapter on the folder `model`."""
    steps = load_pipeline(_RECIPES / pipeline)
    stages = [step for step in steps if step.kind == "train"]
    alone: Recipe = {"model_name_or_path": "model", "adapter_name_or_path": None, "output_dir": "out"}
    alone |= {"dataset_dir": ".", "val_size": 0, "interleave_probs": None, "mix_strategy": "concat"}
    alone |= {"tool_format": None}  # a stand-in has no chat template
    return steps[0].required("model_name_or_path"), {s.name: stages[0].recipe | s.recipe | alone for s in stages}


def train_tokenizer(texts: Iterable[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def write_stand_in(name: str, words: Tokenizer, out: Path, *, full_vocabulary: bool, tools: Sequence[str] = ()) -> None:
    """Write a config and a tokenizer, but no weights. With `tools`, they are as after the recipes' token init.

    `full_vocabulary` fills the vocabulary up to its real size, with tokens that no text produces.
    """
    from transformers import AutoConfig, PreTrainedTokenizerFast

    stand_in = STAND_INS[name]
    family, saved = stand_in.family, json.loads(words.to_str())
    if full_vocabulary:
        size = stand_in.config["vocab_size"] - stand_in.spare_rows - len(family.special + family.ordinary)
        saved["model"]["vocab"] |= {f"filler {id_}": id_ for id_ in range(words.get_vocab_size(), size)}
    backend = Tokenizer.from_str(json.dumps(saved))
    backend.add_special_tokens(list(family.special))
    backend.add_tokens([AddedToken(token, normalized=False) for token in family.ordinary])
    config = stand_in.config | {"vocab_size": backend.get_vocab_size() + stand_in.spare_rows}
    if tools:
        backend.add_tokens([AddedToken(token, normalized=False) for token in tools])
        config |= {"vocab_size": max(backend.get_vocab_size(), config["vocab_size"]), "tie_word_embeddings": False}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=family.special[0], bos_token=family.start)
    tokenizer.save_pretrained(out)
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    AutoConfig.for_model(**config, **ids, dtype="bfloat16").save_pretrained(out)


def write_random_weights(config: Any, out: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config).save_pretrained(out)
    torch.cuda.empty_cache()
