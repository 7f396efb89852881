"""Choose the precision for inference on a CPU."""

from typing import Any


def fastest_dtype() -> Any:
    """Return bfloat16 if the CPU has instructions for it. Elsewhere half precision is emulated, and slower."""
    import torch

    is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if is_native else torch.float32
