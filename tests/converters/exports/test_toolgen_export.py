import json

from toolbench_files import DONE, answer, call, convert, prefixes, result, retry

from toolgen_kit.converters.exports.toolgen import export_toolgen


def test_observations_go_out_as_the_users_and_masks_stay(tmp_path):
    steps = prefixes(call("find_for_shop", "{broken"), result("É"), retry(), DONE)
    data = convert(tmp_path, answers=[answer(steps)], system_prompt="S").out
    assert export_toolgen(data, tmp_path / "export") == {"memorization": 1, "agent": 1}
    [row] = json.loads((tmp_path / "export/agent.json").read_text("ascii"))
    assert [(turn["role"], turn["content"][:40], turn["loss"]) for turn in row["conversations"]] == [
        ("system", "S", False),
        ("user", "Q\nBegin!\n\nGenerate the action.", False),
        ("assistant", "<<Shop&&Find>>", False),
        ("user", "Please give the input. Here is the docum", False),
        ("assistant", "{broken", False),
        ("user", "É\n\nTry again.\n\nGenerate the action.", False),
        ("assistant", "<<Finish>>", True),
        ("user", "Please give the input. Here is the docum", False),
        ("assistant", '{"return_type": "give_answer", "final_an', True),
    ]
    assert (tmp_path / "export/virtual_tokens.txt").read_text() == "<<Shop&&Find>>\n<<Finish>>\n"
