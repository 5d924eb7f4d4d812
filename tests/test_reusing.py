"""The recipes of docs/reusing.md, run as they are written there."""

import re
import shlex
import shutil

import pytest
from grafting import ARABIC, lines_of
from small_models import adapt, add_tensor, llama, tensors, tiny
from support import ROOT, module

from tokengraft.cli import main
from tokengraft.distill.stages import write_model
from tokengraft.vocab.load import load
from tokengraft.vocab.source import fetch_tokenizer

ROWS, LAYER = "model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight"
LINE = lines_of(ARABIC)[0]


def follow(heading):
    """Returns the names that the recipe's Python defined."""
    section = (ROOT / "docs/reusing.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.S):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            assert main([*shlex.split(line)[1:], "--no-measure-model"]) == 0
    return names


@pytest.fixture(scope="module")
def models(alibaba, tmp_path_factory):
    module("peft")
    root = tmp_path_factory.mktemp("models")
    base = llama(root / "base", alibaba, vocab_size=6016, initializer_range=0.2)
    write_model(str(adapt(base, ARABIC, root / "result", "--replacement-languages", "Cyrillic")), measure=False)
    return root


@pytest.fixture
def here(models, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(models, tmp_path / "here"))
    return tmp_path / "here"


def save_adapter(**options):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(target_modules=["up_proj"], init_lora_weights=False, **options)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained("base"), config)
    model.save_pretrained("adapter")
    return model


def changed_ids(here):
    base, result = (load(fetch_tokenizer(str(here / name))) for name in ("base", "result"))
    return sorted(result.changed_from(base))


def test_an_adapter_without_rows_does_to_the_result_what_it_did_to_the_base(here):
    import torch

    before, after = save_adapter(), follow("A LoRA adapter")["model"]
    english = torch.tensor([[300, 400, 500]])
    assert torch.equal(before(english).logits[..., :1000], after(english).logits[..., :1000])
    assert torch.equal(after.get_input_embeddings().weight, tensors(here / "result")[ROWS])


def test_an_adapter_with_rows_is_merged_first(here):
    import torch

    save_adapter(modules_to_save=["embed_tokens"])
    new, old_rows = changed_ids(here), tensors(here / "base")[ROWS]
    loaded_as_it_is = follow("A LoRA adapter")["model"]
    assert torch.equal(loaded_as_it_is.get_input_embeddings()(torch.tensor(new)), old_rows[new])

    follow("An adapter with embedding rows")
    written = tensors(here / "tuned-result")
    assert torch.allclose(written[ROWS][new], tensors(here / "result")[ROWS][new])
    assert not torch.equal(written[LAYER], tensors(here / "base")[LAYER])


def test_a_sibling_gains_what_distillation_changed(here):
    import torch

    layer = tensors(here / "base")[LAYER]
    add_tensor(shutil.copytree(here / "base", here / "sibling"), LAYER, layer + 1)
    add_tensor(here / "result", LAYER, layer + 2)
    follow("A fine-tuned sibling")
    written = tensors(here / "sibling-distilled")
    assert torch.allclose(written[LAYER], layer + 3) and torch.equal(written[ROWS], tensors(here / "result")[ROWS])


def test_a_draft_model_leaves_the_text_as_it_is(here):
    llama(here / "smaller", here / "base", vocab_size=6016, hidden_size=8)
    names = follow("A draft model")
    assert names["draft"].config.hidden_size == 8
    assert (here / "draft/tokenizer.json").read_bytes() == (here / "result/tokenizer.json").read_bytes()
    assert names["ids"].tolist() == names["model"].generate(**names["prompt"], max_new_tokens=8).tolist()


def test_a_tokenized_dataset_is_encoded_again(here):
    from datasets import Dataset, load_from_disk

    texts = ["Это старая строка.<|endoftext|>", f"<|im_start|>user\n{LINE}", "a  b , c"]
    old, new = (load(fetch_tokenizer(name)) for name in ("base", "result"))
    Dataset.from_dict({"input_ids": old.encode(texts), "labels": old.encode(texts)}).save_to_disk("tokenized")
    assert new.tokenizer.decode(old.encode(texts)[0], skip_special_tokens=False) != texts[0]
    follow("A tokenized dataset")
    assert load_from_disk("tokenized-again").to_dict() == {"input_ids": new.encode(texts)}


def test_an_encoder_gives_the_same_states_as_onnx(alibaba, tmp_path, monkeypatch):
    torch, runtime, transformers = module("torch"), module("onnxruntime"), module("transformers")
    base = tiny(tmp_path / "base", alibaba, "BertModel")
    (base / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<|endoftext|>"}'
    )
    write_model(str(adapt(base, ARABIC, tmp_path / "result", "--grow", 100)), measure=False)
    monkeypatch.chdir(tmp_path)
    follow("An encoder as ONNX")
    inputs = transformers.AutoTokenizer.from_pretrained("onnx")([LINE, "a", "b c"], padding=True, return_tensors="pt")
    assert inputs["input_ids"].max() > 6003
    session = runtime.InferenceSession("onnx/model.onnx", providers=["CPUExecutionProvider"])
    (states,) = session.run(["last_hidden_state"], {name: ids.numpy() for name, ids in inputs.items()})
    expected = transformers.AutoModel.from_pretrained("result")(**inputs).last_hidden_state
    assert torch.allclose(torch.tensor(states), expected, atol=1e-4)
