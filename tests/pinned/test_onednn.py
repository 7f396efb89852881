import copy
import shutil

import pytest
import torch

from toolgen_kit.pinned.onednn import prepack_linear_layers, use_onednn


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("shape", [(1, 1, 48), (1, 25, 48), (7, 150, 48)])
def test_prepacked_layers_compute_the_same(dtype, shape):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(48, 70), torch.nn.Linear(70, 20, bias=False)).to(dtype)
    inputs = torch.randn(shape, dtype=dtype)
    with torch.inference_mode():
        expected = layers(inputs)
    prepack_linear_layers(layers)
    with torch.inference_mode():
        torch.testing.assert_close(layers(inputs), expected, atol=0.01, rtol=0.02)


@pytest.fixture(autouse=True)
def as_with_avx512(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


@pytest.mark.parametrize("shape", [(2, 50, 64), (100, 64), (3, 64)])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_onednn_gives_the_same_outputs_and_gradients(shape, is_frozen):
    torch.manual_seed(0)
    plain = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.Tanh(), torch.nn.Linear(96, 80, bias=False))
    plain[2].requires_grad_(not is_frozen)
    use_onednn(fast := copy.deepcopy(plain))
    inputs, results = torch.randn(shape, requires_grad=True), []
    for model in (plain, fast):
        output = model(inputs)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        results.append([output, *torch.autograd.grad(output.square().mean(), [inputs, *trained])])
    torch.testing.assert_close(*results)
    assert (output.grad_fn.name() == "_LinearBackward") == (shape[0] != 3 and torch.backends.mkl.is_available())


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_onednn_layers_can_be_compiled(monkeypatch):
    """An addition after the product is what the compiler tries to fuse into it."""
    monkeypatch.setattr(torch._dynamo.config, "suppress_errors", False)
    use_onednn(layer := torch.nn.Linear(64, 64, bias=False))
    inputs, results = torch.randn(100, 64, requires_grad=True), []

    def residual(states):
        return layer(states) + states

    for function in (residual, torch.compile(residual, dynamic=True)):
        output = function(inputs)
        results.append([output, *torch.autograd.grad(output.sum(), [inputs, layer.weight])])
    torch.testing.assert_close(*results)
