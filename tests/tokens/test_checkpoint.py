import json
import shutil

import pytest
import torch
from command import kit
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from toolgen_kit.models import architectures
from toolgen_kit.models.loading import vocabulary_modules
from toolgen_kit.models.templates import named_template
from toolgen_kit.records.toolgen import read_tokens
from toolgen_kit.storage.errors import DataError, UsageError
from toolgen_kit.tokens.checkpoint import init_tokens
from toolgen_kit.tokens.rows import add_tool_tokens

TOKENS = [
    "<<Skycast&&Air Quality>>",
    "<<a, b &&c&&d >>",
    "<<x&&/y/<z>>>",
    "<<x&&/y/<z>>",
    "<<2048&&v10>>",
    "<<Finish>>",
]
TINY = [
    ("llama", {}),
    ("llama", {"dtype": torch.bfloat16, "shard_size": "40KB"}),
    ("qwen2", {"tied": True, "spare_rows": 20, "dtype": torch.bfloat16}),
    ("qwen2", {"spare_rows": 3, "dtype": torch.float16}),
    ("mistral", {}),
    ("phi", {}),
    ("gpt2", {"tied": True}),
    ("stablelm", {}),  # not among the known architectures
]


def load(model):
    return AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)


@torch.no_grad()
def the_plain_way(source):
    model, tokenizer = load(source)
    words = [tokenizer.encode(" ".join(token[2:-2].split("&&")), add_special_tokens=False) for token in TOKENS]
    tokenizer.add_tokens(TOKENS)
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    for matrix in (*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()):
        for token, ids in zip(TOKENS, words, strict=True):
            matrix[tokenizer.convert_tokens_to_ids(token)] = matrix[ids].mean(0)
    return model, tokenizer


def assert_as_the_plain_way(model, tokenizer, source):
    plain, plain_tokenizer = the_plain_way(source)
    ids = plain_tokenizer.convert_tokens_to_ids(TOKENS)
    assert [tokenizer.encode(token, add_special_tokens=False) for token in TOKENS] == [[id_] for id_ in ids]
    assert tokenizer.decode(ids, skip_special_tokens=True) == "".join(TOKENS)
    text = "Rain in 2048,  or <not>?\n"
    assert tokenizer.encode(text) == plain_tokenizer.encode(text)
    assert model.config.tie_word_embeddings == plain.config.tie_word_embeddings
    weights = model.state_dict()
    for name, expected in plain.state_dict().items():
        torch.testing.assert_close(weights[name], expected)
        old = [row for row in range(len(expected)) if row not in ids or len(expected) != plain.config.vocab_size]
        assert torch.equal(weights[name][old], expected[old])


@pytest.mark.parametrize(("family", "options"), TINY)
def test_tiny_checkpoints_are_patched_as_transformers_would(tiny, tmp_path, family, options):
    source = tiny(family, **options)
    assert init_tokens(str(source), TOKENS, tmp_path).added == len(TOKENS)
    assert_as_the_plain_way(*load(tmp_path), source)
    assert {path.name for path in tmp_path.glob("model*")} == {path.name for path in source.glob("model*")}


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-70m"])
def test_models_from_the_hub_are_patched_as_transformers_would(tmp_path, name):
    init_tokens(name, TOKENS, tmp_path)
    assert_as_the_plain_way(*load(tmp_path), name)


@pytest.mark.parametrize(("family", "options"), TINY)
def test_a_model_in_memory_is_patched_alike(tiny, family, options):
    model, tokenizer = load(tiny(family, **options))
    assert [add_tool_tokens(model, tokenizer, TOKENS) for _ in range(2)] == [len(TOKENS), 0]
    assert_as_the_plain_way(model, tokenizer, tiny(family, **options))


def test_a_second_run_adds_nothing_and_more_tokens_keep_the_ids(tiny, tmp_path):
    first, second = tmp_path / "1", tmp_path / "2"
    init_tokens(str(tiny("llama")), TOKENS, first)
    assert init_tokens(str(tiny("llama")), TOKENS, first) is None
    assert init_tokens(str(first), TOKENS, second).added == 0
    assert (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()
    assert init_tokens(str(first), ["<<new&&one>>", *TOKENS], second).added == 1
    assert load(second)[1].convert_tokens_to_ids(TOKENS) == load(first)[1].convert_tokens_to_ids(TOKENS)


def test_the_output_is_outdated_by_other_weights_and_not_by_a_fresh_copy(tiny, tmp_path):
    init_tokens(str(tiny("llama")), TOKENS, tmp_path / "out")
    copy = shutil.copytree(tiny("llama"), tmp_path / "copy", copy_function=shutil.copyfile)
    assert init_tokens(str(copy), TOKENS, tmp_path / "out") is None
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-4] + bytes(4))
    assert init_tokens(str(copy), TOKENS, tmp_path / "out").added == len(TOKENS)


@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
def test_untying_and_float32_change_no_value(tiny, tmp_path, shard_size):
    source = tiny("qwen2", tied=True, dtype=torch.bfloat16, shard_size=shard_size)
    init_tokens(str(source), TOKENS, tmp_path, untie=True, float32=True)
    model, _ = load(tmp_path)
    assert model.dtype == torch.float32
    assert model.lm_head.weight is not model.model.embed_tokens.weight
    torch.testing.assert_close(model.bfloat16().state_dict(), the_plain_way(source)[0].state_dict())


def test_a_sentencepiece_token_neither_takes_nor_gains_a_blank(tiny, tmp_path):
    init_tokens(str(tiny("mistral")), TOKENS, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for text in ("'<<Finish>>'", "a <<Finish>> b", "<<Finish>><<Finish>>"):
        assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)) == text


def test_each_published_token_is_one_id(toolbench, tmp_path):
    tokens = read_tokens(toolbench / "virtual_tokens.txt")
    init_tokens("EleutherAI/pythia-70m", tokens, tmp_path)
    ids = AutoTokenizer.from_pretrained(tmp_path)(tokens, add_special_tokens=False).input_ids
    assert ids == [[50_277 + number] for number in range(46_985)]
    assert load_file(tmp_path / "model.safetensors")["embed_out.weight"].isfinite().all()


def test_what_cannot_be_patched_is_refused_with_its_cause(tiny, tmp_path):
    source, out = shutil.copytree(tiny("llama"), tmp_path / "model"), tmp_path / "out"
    with pytest.raises(UsageError, match="is the model itself"):
        init_tokens(str(source), TOKENS, source)
    with pytest.raises(UsageError, match="holds files that this command did not write"):
        init_tokens(str(tiny("llama")), TOKENS, source)

    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens(TOKENS[:1], special_tokens=True)
    with pytest.raises(DataError, match="special token"):
        add_tool_tokens(load(tiny("llama", spare_rows=1))[0], tokenizer, TOKENS)

    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"model_type": "unheard_of"}))
    with pytest.raises(UsageError, match="not a causal language model"):
        init_tokens(str(source), TOKENS, out)
    (source / "model.safetensors").write_bytes((source / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(DataError, match="not a complete safetensors file"):
        init_tokens(str(source), TOKENS, out)
    assert not out.exists()


@pytest.mark.parametrize("model_type", architectures.MODULES)
def test_the_known_module_names_are_transformers(model_type):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type))
    embeddings, head = vocabulary_modules(model)
    assert (embeddings.rpartition(".")[2], head) == architectures.MODULES[model_type]
    assert model.config.tie_word_embeddings == (model.get_input_embeddings().weight is model.get_submodule(head).weight)


@pytest.mark.parametrize("family", ["mistral", "stablelm"])
def test_the_command_writes_what_the_function_does_with_or_without_torch(tiny, tmp_path, family):
    (tmp_path / "tokens.txt").write_text("\n".join(TOKENS))
    arguments = "tokens", "init", "--model", tiny(family), "--tokens", "tokens.txt", "--out", "command"
    assert kit(*arguments, prelude="", cwd=tmp_path)[1].startswith("Added 6 tokens")
    init_tokens(str(tiny(family)), TOKENS, tmp_path / "function")
    ours, theirs = ({p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in ("command", "function"))
    assert ours == theirs


def test_an_embedder_is_noted_for_the_merge_without_changing_the_mean_rows(tiny, tmp_path):
    init_tokens(tiny("qwen2"), ["<<Rain>>"], tmp_path / "plain")
    init_tokens(tiny("qwen2"), ["<<Rain>>"], tmp_path / "indexed", embedder="some/embedder")
    assert json.loads((tmp_path / "indexed/toolgen.json").read_text())["embedder"] == "some/embedder"
    assert (tmp_path / "indexed/model.safetensors").read_bytes() == (tmp_path / "plain/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("template", "words"), [("llama3", ["<|eom_id|>"]), ("chatml", ["<|im_end|>", "<|im_start|>"])]
)
def test_llamafactory_has_no_stop_word_left_to_add(tiny, tmp_path, template, words):
    init_tokens(tiny("llama"), TOKENS, tmp_path, template=template)
    model, tokenizer = load(tmp_path)
    named_template(template).fix_special_tokens(tokenizer)
    assert tokenizer.convert_ids_to_tokens(range(905, model.config.vocab_size)) == [*words, *TOKENS]
    assert len(tokenizer) == model.config.vocab_size
    head, end_of_text = model.lm_head.weight, tokenizer.convert_tokens_to_ids("<|end_of_text|>")
    assert torch.equal(head[905], head[end_of_text]) == (template == "chatml")  # only that one ends a turn
    assert head[905:].abs().sum(1).all()


def test_a_token_without_a_row_gets_one_but_another_models_tokenizer_is_refused(tiny, tmp_path):
    source = shutil.copytree(tiny("llama"), tmp_path / "model")
    model, tokenizer = load(source)
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    tokenizer.save_pretrained(source)
    assert init_tokens(source, [], tmp_path / "out").rows == len(tokenizer) == 906
    words = tokenizer.encode(" image soft token ", add_special_tokens=False)
    torch.testing.assert_close(load(tmp_path / "out")[0].lm_head.weight[905], model.lm_head.weight[words].mean(0))
    model.resize_token_embeddings(800)
    with pytest.raises(DataError, match="use a pair that match"):
        add_tool_tokens(model, tokenizer, TOKENS)


def test_an_output_made_without_the_template_is_current_unless_it_lacks_a_stop_word(tiny, tmp_path):
    init_tokens(tiny("qwen2"), TOKENS, tmp_path)
    assert init_tokens(tiny("qwen2"), TOKENS, tmp_path, template="qwen") is None
    assert init_tokens(tiny("qwen2"), TOKENS, tmp_path, template="llama3").added == len(TOKENS) + 2
    assert init_tokens(tiny("qwen2"), TOKENS, tmp_path, template="llama3") is None


def test_a_chat_template_replaces_the_models_and_a_change_to_it_is_noticed(tiny, tmp_path):
    jinja, out = tmp_path / "mine.jinja", tmp_path / "out"
    for text in ("Å {{ messages[0].content }}", "B {{ messages[0].content }}"):
        jinja.write_text(text, "utf-8")
        assert init_tokens(tiny("qwen2"), [], out, chat_template=jinja)
        assert AutoTokenizer.from_pretrained(out).chat_template == text
    assert init_tokens(tiny("qwen2"), [], out, chat_template=jinja) is None
