import pytest
from llamafactory.train.sft import workflow

from toolgen_kit.benchmarks.memory import measure_peak, write_last_stage


@pytest.mark.parametrize(("pipeline", "patched"), [("llama3.2-3b-lora", True), ("gemma3-1b-functioncall", False)])
def test_the_estimate_is_a_little_above_the_trainers_peak(pipeline, patched, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workflow, "CustomSeq2SeqTrainer", workflow.CustomSeq2SeqTrainer)  # undoes the patch afterwards
    peak = measure_peak(write_last_stage(pipeline), patched)
    assert peak.measured < peak.estimated < 1.3 * peak.measured
