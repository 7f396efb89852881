import psutil
import pytest
import torch
from tiny_models import save_tiny_model

from toolgen_kit.models import language_model, memory


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU keeps the stored precision")
@pytest.mark.parametrize(
    ("stored", "native", "free", "used"),
    [
        (torch.bfloat16, torch.float32, 2**30, torch.float32),
        (torch.bfloat16, torch.float32, 2**10, torch.bfloat16),
        (torch.bfloat16, torch.bfloat16, 2**30, torch.bfloat16),
        (torch.float16, torch.bfloat16, 2**30, torch.float32),
        (torch.float32, torch.bfloat16, 2**30, torch.float32),
    ],
)
def test_a_cpu_emulates_half_precision_only_if_memory_is_short(tmp_path, monkeypatch, stored, native, free, used):
    save_tiny_model(tmp_path, "qwen2", dtype=stored)
    monkeypatch.setattr(language_model, "fastest_dtype", lambda: native)
    monkeypatch.setattr(language_model, "free_bytes", lambda _: free)
    assert language_model.LanguageModel(tmp_path, "qwen").weights.dtype == used


def test_a_containers_limit_bounds_the_free_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_LIMIT_FILES", [limit := tmp_path / "memory.max", tmp_path / "absent"])
    limit.write_text("max\n")
    assert memory.free_bytes(torch.device("cpu"), 2) > 200e6
    limit.write_text(f"{2 * (psutil.Process().memory_info().rss + 100_000_000)}\n")
    assert memory.free_bytes(torch.device("cpu"), 2) == pytest.approx(100e6, rel=0.1)
