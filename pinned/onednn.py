"""Speed up linear layers on a CPU with oneDNN, by calling the operators that `torch.compile` would use."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_TYPICAL_TOKENS = 32
_SMALLEST_SIDE = 48
"""A product with a shorter side is no faster in oneDNN."""


def use_onednn(model: Any) -> None:
    """Compute large float32 products with oneDNN. torch would use MKL, which ignores AVX-512 on AMD's CPUs.

    Without AVX-512 the two are equally fast, and only MKL's products can be fused by `torch.compile`.
    """
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        for layer in _linear_layers(model):
            layer.forward = partial(_forward, layer)


def prepack_linear_layers(model: Any) -> None:
    """Give each linear layer a copy of its weight in the kernel's layout, for inference on short inputs.

    The weight is otherwise reordered in every call, which takes a fifth of a query's time or more.
    """
    for layer in _linear_layers(model):
        dtype = layer.weight.dtype
        if dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_TOKENS)
            layer.forward = partial(_linear, weight=packed, bias=layer.bias)


def _linear_layers(model: Any) -> list[Any]:
    if not (torch._C._has_mkldnn and torch.backends.mkl.is_available()):  # type: ignore[no-untyped-call]
        return []
    return [layer for layer in model.modules() if type(layer) is torch.nn.Linear and layer.weight.is_cpu]


def _forward(layer: Any, inputs: Tensor) -> Any:
    is_float32 = inputs.dtype == layer.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if is_float32 and inputs.is_cpu and min(inputs.numel() // layer.in_features, *layer.weight.shape) >= _SMALLEST_SIDE:
        return _Linear.apply(inputs, layer.weight, layer.bias)
    return torch.nn.functional.linear(inputs, layer.weight, layer.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _opaque_linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        for_inputs, for_weight, for_bias = context.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _opaque_linear(gradient, weight.T) if for_inputs else None,
            _opaque_linear(rows.T, inputs.reshape(len(rows), -1).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


# torch.compile takes oneDNN's operator only with a constant weight, so it gets one that it does not look into.
@torch.library.custom_op("toolgen_kit::linear", mutates_args=())
def _opaque_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _linear(inputs, weight, bias)  # type: ignore[no-any-return]


@_opaque_linear.register_fake
def _output_shape(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return inputs.new_empty(*inputs.shape[:-1], len(weight))
