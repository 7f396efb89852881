import pytest
from llamafactory.model import adapter
from llamafactory.train.sft import workflow

from toolgen_kit.benchmarks.memory import measure_peak, write_last_stage
from toolgen_kit.training.launch import TrainingMethod


@pytest.mark.parametrize(
    ("pipeline", "method"),
    [
        ("gemma3-1b-functioncall", TrainingMethod(stock=True)),
        ("gemma3-1b-lora", TrainingMethod()),
        ("llama3.2-3b-lora", TrainingMethod(new_rows_only=True)),
    ],
)
def test_the_estimate_is_a_little_above_the_trainers_peak(pipeline, method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module, name in ((workflow, "CustomSeq2SeqTrainer"), (adapter, "get_peft_model")):
        monkeypatch.setattr(module, name, getattr(module, name))  # undoes the patch afterwards
    peak = measure_peak(write_last_stage(pipeline), method)
    assert peak.measured < peak.estimated < 1.3 * peak.measured
