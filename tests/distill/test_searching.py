"""An embedder's measures, against what sentence-transformers itself gives."""

import json
import shutil
import string

import numpy as np
import pytest
from small_models import add_tensor, editing, tensors, tiny
from support import module
from tokenizers import BertWordPieceTokenizer

from tokengraft.vocab.scripts import prose_lines

library = module("sentence_transformers")


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """It has prompts that its pooling skips, a cased tokenizer behind do_lower_case, and a short limit."""
    folder = tmp_path_factory.mktemp("embedder")
    signs = string.ascii_letters + string.digits + string.punctuation
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *signs, *(f"##{sign}" for sign in signs)]
    cased = BertWordPieceTokenizer({piece: i for i, piece in enumerate(pieces)}, lowercase=False)
    cased.save(str(folder / "tokenizer.json"))
    encoder = tiny(folder / "encoder", folder, "BertModel")
    (encoder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "do_lower_case": false}')
    model = library.SentenceTransformer(str(encoder), prompts={"query": "Find: ", "document": "Text: "})
    model.set_pooling_include_prompt(False)
    model.save(str(folder / "base"), create_model_card=False)
    with editing(folder / "base/sentence_bert_config.json") as config:
        config |= {"do_lower_case": True, "max_seq_length": 100}
    return folder / "base"


def test_search_is_scored_as_the_library_embeds(cli, embedder, tmp_path):
    other, name = shutil.copytree(embedder, tmp_path / "other"), "embeddings.word_embeddings.weight"
    rows = tensors(other)[name]
    add_tensor(other, name, rows + 0.3 * rows.roll(1, 0))
    answers = prose_lines()["English"][:40]
    questions = [line[:70] for line in answers]
    records = [json.dumps({"question": q, "answer": a}) for q, a in zip(questions, answers, strict=True)]
    (tmp_path / "q.jsonl").write_text("\n".join(records))
    given = "evaluate", "--tokenizer", embedder, other, "--models", "--questions", tmp_path / "q.jsonl"
    scores = cli(*given, "--json").json["results"][1]["quality"]["scores"]

    base, result = (library.SentenceTransformer(str(folder)) for folder in (embedder, other))

    def order(asking, indexing):
        return (-asking.similarity(asking.encode_query(questions), indexing.encode_document(answers))).argsort().numpy()

    def mrr(hits):
        return np.mean([1 / (list(row).index(n) + 1) if n in row[:10] else 0 for n, row in enumerate(hits)])

    before, own, mixed = order(base, base), order(result, result), order(result, base)
    cosines = library.util.pairwise_cos_sim(base.encode_query(questions), result.encode_query(questions))
    expected = {
        "mrr": mrr(own),
        "mrr_base_index": mrr(mixed),
        "recall": np.mean(own[:, 0] == np.arange(40)),
        "hits_changed": np.mean(before[:, 0] != mixed[:, 0]),
        "query_cosine": cosines.mean().item(),
        "cut": np.mean([len(result.tokenizer(f"Text: {line}").input_ids) > 100 for line in answers]),
    }
    assert {name: scores[name]["result"] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert scores["mrr"]["base"] == pytest.approx(mrr(before), abs=1e-3) and 0 < expected["cut"] < 1
    assert "Index your documents again: in it" in cli(*given).out


@pytest.mark.parametrize(
    "last", ["pylate.models.Dense.Dense", "sentence_transformers.cross_encoder.modules.LogitScore"]
)
def test_a_colbert_and_a_reranker_are_not_taken_for_embedders(cli, embedder, tmp_path, last):
    folder = shutil.copytree(embedder, tmp_path / "model")
    with editing(folder / "modules.json") as modules:
        modules[1]["type"] = last
    assert "as in a reranker or a ColBERT, is not" in cli("evaluate", "--tokenizer", folder, folder, "--models").err
