"""The Python API with Python objects."""

import html
import json
import re

import pytest
import tokenizers
from grafting import ARABIC
from small_models import cut_down, llama, tensors
from support import ROOT, module

from tokengraft import TokengraftError, TokenizerManager

BYTE_BASE = ROOT / "tests/data/format1/byte-base"


def adapted(base, output, **options):
    manager = TokenizerManager(base, ARABIC, output_path=output, grow=60, **options)
    manager.train()
    return manager, manager.merge()


def test_a_loaded_transformers_tokenizer_goes_all_the_way_to_a_model(mistral, tmp_path):
    folder = llama(tmp_path / "tiny", cut_down(mistral, tmp_path / "small.model"))
    base = module("transformers").AutoTokenizer.from_pretrained(folder)
    base.chat_template = "{{ messages[0].content }}!"
    manager, report = adapted(base, tmp_path / "out", add_tokens=["#include", "text"], add_pieces=["مستشفيات"])
    result = manager.load_tokenizer()
    assert (report["name"], result.chat_template) == ("tiny", base.chat_template)
    assert (tmp_path / "out/tokenizer.model").exists() and "#include" in report["added_tokens"]
    assert len(result.tokenize("مستشفيات")) == 1 and result.encode("The cat") == base.encode("The cat")
    old = {i: piece for piece, i in base.get_vocab().items()}
    assert report["new_ids"] == sorted(i for piece, i in result.get_vocab().items() if old.get(i) != piece)

    assert manager.weights()["weights"]["appended"] == 60
    assert len(tensors(tmp_path / "out")["lm_head.weight"]) == len(result)
    assert manager.verify()["ok"]
    (tmp_path / "out/tokenizer.model").unlink()
    assert "tokenizer.model is missing" in manager.verify()["faults"][0]["cause"]


def test_a_loaded_tokenizers_tokenizer_gives_what_its_file_gives(tmp_path):
    manager, _ = adapted(tokenizers.Tokenizer.from_file(str(BYTE_BASE / "tokenizer.json")), tmp_path / "object")
    other, _ = adapted(BYTE_BASE, tmp_path / "file")
    assert manager.load_tokenizer("tokenizers").to_str() == other.load_tokenizer("tokenizers").to_str()
    with pytest.raises(TokengraftError, match="checkpoint="):
        manager.weights()


@pytest.mark.parametrize("library", ["transformers", "tokenizers"])
def test_a_loaded_result_is_never_replaced_by_what_is_made_from_it(place, contents, library):
    module(library)
    first, _ = adapted(BYTE_BASE, place)
    before = contents(place)
    second = TokenizerManager(first.load_tokenizer(library), ARABIC, output_path=place, grow=10, keep_languages="Latin")
    second.train()
    for step in (second.merge, second.run_full_pipeline, second.trim):
        with pytest.raises(TokengraftError, match="Choose another output folder"):
            step()
    assert contents(place) == before


def test_a_loaded_result_is_not_replaced_as_one_of_several_bases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    adapted(BYTE_BASE, "all/first")
    (tmp_path / "all/report.json").write_text('{"tool": "tokengraft", "kind": "comparison"}')
    bases = [module("transformers").AutoTokenizer.from_pretrained("all/first"), BYTE_BASE]
    manager = TokenizerManager(bases, ARABIC, output_path=tmp_path / "all", grow=10)
    monkeypatch.chdir(ROOT)
    with pytest.raises(TokengraftError, match="first is the base's own folder"):
        manager.run_full_pipeline()


@pytest.mark.parametrize(
    ("base", "options", "message"),
    [(7, {}, "Cannot use a int"), ([None], {}, "Cannot use a NoneType"), ("a/b", {"add_tokens": ["a\nb"]}, "one line")],
)
def test_other_objects_are_refused(base, options, message):
    with pytest.raises(TokengraftError, match=message):
        TokenizerManager(base, **options)


def test_trim(prefect_server, tmp_path):
    manager = TokenizerManager(BYTE_BASE, output_path=tmp_path, keep_languages="Latin")
    size = manager.trim()["vocabulary_size"]
    assert manager.load_tokenizer("tokenizers").get_vocab_size() == size < 450
    assert manager.verify()["ok"]


def test_a_notebook_shows_progress_and_then_the_report(prefect_server, tmp_path):
    from jupyter_client.manager import run_kernel

    cell = f"""
from tokengraft import TokenizerManager
manager = TokenizerManager({str(BYTE_BASE)!r}, {str(ARABIC)!r}, output_path={str(tmp_path)!r}, grow=60)
manager.run_full_pipeline()
manager
"""
    messages = []
    with run_kernel(kernel_name="python3") as kernel:
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=240)
    assert reply["content"]["status"] == "ok", json.dumps(reply["content"])
    shown = [one["content"]["data"] for one in messages if one["msg_type"] == "update_display_data"]
    assert {"text/plain": "Learning pieces..."} in shown and shown[-1] == {"text/plain": ""}
    [frame] = [one["content"]["data"]["text/html"] for one in messages if one["msg_type"] == "execute_result"]
    assert html.unescape(re.search('srcdoc="(.*)"', frame, re.S)[1]) == (tmp_path / "report.html").read_text("utf-8")
