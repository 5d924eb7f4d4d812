"""Static embeddings, as sentence-transformers and model2vec save them."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from small_models import adapt
from support import EXAMPLES, ROOT, module
from tokenizers import Tokenizer

from tokengraft.distill.stages import write_model
from tokengraft.verify.checks import verify

TOKENIZER = Tokenizer.from_file(str(ROOT / "tests/data/format1/byte-base/tokenizer.json"))
SIZE, LINES = TOKENIZER.get_vocab_size(), ["the cat sat", "and then it left"]
RANDOM = np.random.default_rng(0)
MATRIX, SCALES = RANDOM.normal(size=(SIZE, 8)).astype(np.float32), RANDOM.random(SIZE)
LAYOUTS = {
    "sentence-transformers": ("", {"embedding.weight": MATRIX}),
    "in a subfolder": ("0_StaticEmbedding", {"embedding.weight": MATRIX}),
    "model2vec": (".", {"embeddings": MATRIX}),
    "model2vec in int8, with weights": (".", {"embeddings": (MATRIX * 30).astype(np.int8), "weights": SCALES}),
    "model2vec with shared rows": (
        ".",
        {"embeddings": MATRIX[:300], "mapping": RANDOM.integers(300, size=SIZE), "weights": SCALES},
    ),
}


def saved(layout, folder):
    path, tensors = LAYOUTS[layout]
    (folder / path).mkdir(parents=True, exist_ok=True)
    TOKENIZER.save(str(folder / path / "tokenizer.json"))
    save_file(tensors, folder / path / "model.safetensors")
    modules = [{"idx": 0, "name": "0", "path": path, "type": "sentence_transformers.models.StaticEmbedding"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    if path == ".":
        config = {"model_type": "model2vec", "hidden_dim": 8, "seq_length": 10**6, "vocabulary_quantization": 300}
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def embeddings(folder):
    return module("sentence_transformers").SentenceTransformer(str(folder), device="cpu").encode(LINES)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_trimmed_static_embedding_embeds_as_before(trim, tmp_path, layout):
    base = saved(layout, tmp_path)
    folder = trim(base, text=LINES, weights=True)
    size, tensors = (
        Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab_size(),
        load_file(folder / "model.safetensors"),
    )
    assert len(tensors.get("mapping", next(iter(tensors.values())))) == size < SIZE
    np.testing.assert_array_equal(embeddings(folder), embeddings(base))
    assert not verify(str(folder), str(base)).faults()


@pytest.mark.parametrize("layout", ["in a subfolder", "model2vec"])
def test_a_static_embedding_gains_rows(tmp_path, layout):
    base = saved(layout, tmp_path / "base")
    folder = adapt(base, EXAMPLES / "arabic.txt", tmp_path / "ar", "--grow", 20)
    assert write_model(str(folder))[1]["weights"]["rows"] == SIZE + 20
    np.testing.assert_array_equal(embeddings(folder), embeddings(base))
