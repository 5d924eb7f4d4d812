"""Small models with real tokenizers, for the tests of weights, verify and GGUF."""

import json
import shutil
from contextlib import contextmanager

from sentencepiece.sentencepiece_model_pb2 import ModelProto
from support import module

from tokengraft.cli import main

TEMPLATE = "{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"
SMOL, T5, XLMR = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"


def adapt(base, corpus, output, *goal):
    """Train and merge. By default, 300 pieces take the ids of Chinese ones."""
    goal = ["--original", base, *(goal or ["--replacement-languages", "CJK_merged", "--vocab-size", 300])]
    prefix = output.with_name(f"{output.name}-learnt")
    assert main(list(map(str, ["train", *goal, "--training-data", corpus, "--output-prefix", prefix]))) == 0
    (learnt,) = prefix.parent.glob(f"{prefix.name}.*")
    assert main(list(map(str, ["merge", *goal, "--new", learnt, "--output", output]))) == 0
    return output


def cut_down(model, path):
    """Mistral's first merges and all its characters, 8,000 pieces, which load four times as fast."""
    proto = ModelProto.FromString(model.read_bytes())
    merged = [i for i, entry in enumerate(proto.pieces) if entry.type == entry.NORMAL and len(entry.piece) > 1]
    for i in reversed(merged[8000 - len(proto.pieces) :]):
        del proto.pieces[i]
    path.write_bytes(proto.SerializeToString())
    return path


def llama(folder, tokenizer, dtype="float32", shard="1GB", **config):
    """A random Llama for a .model file, or for the tokenizer in a folder."""
    torch, transformers = module("torch"), module("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 8000, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_attention_heads=2, **sizes | config))
    # A trained model's hidden states share a direction, which calibration relies on.
    model.get_input_embeddings().weight.data[:, 0] += 0.1
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    if tokenizer.is_dir():
        for path in [*tokenizer.glob("tokenizer*"), *tokenizer.glob("chat_template*")]:
            shutil.copy(path, folder)
    else:
        shutil.copy(tokenizer, folder / "tokenizer.model")
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def tensors(folder):
    """As the format's own library reads them."""
    module("torch")
    from safetensors.torch import load_file

    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def add_tensor(folder, name, tensor):
    from safetensors.torch import save_file

    save_file(tensors(folder) | {name: tensor}, folder / "model.safetensors", {"format": "pt"})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@contextmanager
def editing(path):
    """Yields a JSON file's value or a .model file's proto, and writes it back."""
    is_json = path.suffix == ".json"
    value = json.loads(path.read_bytes()) if is_json else ModelProto.FromString(path.read_bytes())
    yield value
    path.write_bytes(json.dumps(value).encode() if is_json else value.SerializeToString())


def tiny(folder, tokenizer, architecture, dtype="float32", **config):
    """A random model of any architecture, for the tokenizer in a folder."""
    torch, transformers = module("torch"), module("transformers")
    from tokengraft.vocab.load import load
    from tokengraft.vocab.source import fetch_tokenizer

    files = {name: content for name, content in fetch_tokenizer(str(tokenizer)).items() if "config.json" not in name}
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"vocab_size": load(files).size, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    torch.manual_seed(0)
    network = getattr(transformers, architecture)
    model = network(network.config_class(**sizes | {"initializer_range": 0.2} | ids | config))
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    return folder


def rows_that_differ(first, second):
    """By the name of each tensor that differs."""
    before, after = tensors(first), tensors(second)
    rows = {
        name: (tensor != after[name]).reshape(len(tensor), -1).any(1).nonzero()[:, 0] for name, tensor in before.items()
    }
    return {name: found.tolist() for name, found in rows.items() if len(found)}
