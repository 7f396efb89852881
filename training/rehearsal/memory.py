"""Estimate the least GPU memory that a stage needs. `benchmarks/memory.py` compares it with the measured peak."""

from pathlib import Path
from typing import Any, NamedTuple

from toolgen_kit.storage.files import read_json
from toolgen_kit.training.patch.limits import keeps_its_batches, unsupported_reason
from toolgen_kit.training.recipe import Recipe

CUDA_ITSELF = 2**30
_ACTIVATION_BYTES = 14
"""What a layer saves for a token's backward pass, for each unit of its hidden and its intermediate size."""
_LOGIT_BYTES = 14


class Weights(NamedTuple):
    """Numbers of parameters."""

    trained: int
    frozen_layers: int = 0
    frozen_vocabulary: int = 0


def tensor_memory(
    config: Any, weights: Weights, recipe: Recipe, tokens: int, labels: int, stock: bool, gpus: int
) -> int:
    """Return the bytes of the tensors on each GPU, for a row with this many `tokens` and `labels`."""
    is_patched = not (stock or unsupported_reason(config, recipe))
    is_divisible = is_patched and not (recipe.get("deepspeed") or recipe.get("fsdp") or keeps_its_batches(recipe))
    rows = 1 if is_divisible else recipe.get("per_device_train_batch_size", 8)

    shape = config.get_text_config()
    layer = _ACTIVATION_BYTES * (shape.hidden_size + getattr(shape, "intermediate_size", 4 * shape.hidden_size))
    if recipe.get("disable_gradient_checkpointing") and not is_divisible:
        per_token = shape.num_hidden_layers * layer
    else:
        per_token = shape.num_hidden_layers * 4 * shape.hidden_size + layer  # each layer's input, in float32
    logits = _LOGIT_BYTES * shape.vocab_size * (labels if is_patched else tokens)
    return int(_weight_bytes(weights, recipe, gpus) + rows * (tokens * per_token + logits))


def _weight_bytes(weights: Weights, recipe: Recipe, gpus: int) -> float:
    """Return the size of the weights, the gradients and Adam's state."""
    bits = recipe.get("quantization_bit")
    # Under quantization, LLaMA-Factory keeps the embeddings and the head in half precision.
    frozen = weights.frozen_layers * (bits / 8 + 0.02 if bits else 2) + weights.frozen_vocabulary * 2
    zero = (
        read_json(Path(file), dict[str, Any]).get("zero_optimization", {}) if (file := recipe.get("deepspeed")) else {}
    )
    stage = 3 if recipe.get("fsdp") else zero.get("stage", 0)
    if not stage:
        return float(frozen + weights.trained * (4 + 2 + 4 + 8))  # float32 and its half copy, the gradient, Adam's two

    def on_one_gpu(size: float, sharded_from: int, offload: str = "") -> float:
        is_offloaded = zero.get(offload, {}).get("device", "none") != "none"
        return size if stage < sharded_from else 0 if is_offloaded else size / gpus

    parameters = on_one_gpu(frozen + 2 * weights.trained, 3, "offload_param")
    return parameters + on_one_gpu(2 * weights.trained, 2) + on_one_gpu(16 * weights.trained, 1, "offload_optimizer")
