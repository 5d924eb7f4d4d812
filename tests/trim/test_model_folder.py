"""A small model's sliced weights, and `verify` on the folder as written and as damaged."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import cut_down, editing, llama, tensors
from support import module

from tokengraft.errors import BrokenPromiseError, TokengraftError
from tokengraft.results.base import read_id_map, write_id_map
from tokengraft.trim import choosing
from tokengraft.trim import weights as slicing
from tokengraft.verify.checks import verify

TEXT = ["Hyvää huomenta, the government said.", "Toinen rivi"]


@pytest.fixture(scope="module")
def base(tmp_path_factory, mistral):
    root = tmp_path_factory.mktemp("model")
    return llama(root / "base", cut_down(mistral, root / "small.model"), "bfloat16", "200KB", eos_token_id=[2, 7000])


@pytest.fixture(scope="module")
def folder(trim, base):
    return trim(base, "Greek", text=TEXT, weights=True)


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def faults(folder, base):
    return " ".join(str(finding) for finding in verify(str(folder), str(base)).findings if finding.fatal)


def test_sharded_untied_weights_give_the_same_logits(base, folder):
    torch, transformers = module("torch"), module("transformers")
    kept, logits = read_id_map((folder / "id_map.csv").read_bytes()), []
    old, new = tensors(base), tensors(folder)
    assert all(torch.equal(new[name], rows[kept] if len(rows) == 8000 else rows) for name, rows in old.items())
    totals = json.loads((folder / "model.safetensors.index.json").read_bytes())["metadata"]
    assert totals["total_size"] == sum(tensor.nbytes for tensor in new.values())
    for one, ids in ((base, kept[300:320]), (folder, list(range(300, 320)))):
        model = transformers.AutoModelForCausalLM.from_pretrained(one, dtype="float32")
        logits.append(model(torch.tensor([ids])).logits)
    torch.testing.assert_close(logits[0][..., kept], logits[1])
    assert model.generation_config.eos_token_id == [2, kept.index(7000)]
    assert faults(folder, base) == ""
    assert "llama.cpp" not in (folder / "report.json").read_text("utf-8")


@given(st.sets(st.integers(0, 59), max_size=40), st.integers(1, 200))
def test_slicing_is_indexing_whatever_the_block(tmp_path_factory, chosen, block):
    from safetensors.numpy import load_file, save_file

    root, kept, values = tmp_path_factory.mktemp("slice"), sorted({0, *chosen}), np.arange(180, dtype=np.float16)
    save_file(
        {"rows": values.reshape(60, 3), "bias": values[None, :60], "short": values[:50], "other": values}, root / "a"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slicing, "_BLOCK", block)
        slicing.slice_file(root / "a", root / "b", {"rows", "bias", "short"}, kept, lambda _: None)
    assert {name: array.tolist() for name, array in load_file(root / "b").items()} == {
        "rows": values.reshape(60, 3)[kept].tolist(),
        "bias": [kept],
        "short": [i for i in kept if i < 50],
        "other": values.tolist(),
    }


def test_a_module_that_is_indexed_by_token_is_refused(trim, base, tmp_path):
    from safetensors.numpy import save_file

    base = shutil.copytree(base, tmp_path / "base")
    (base / "modules.json").write_text('[{"path": "1_Sparse"}]')
    (base / "1_Sparse").mkdir()
    save_file({"weight": np.zeros(8000, np.float32)}, base / "1_Sparse/model.safetensors")
    with pytest.raises(TokengraftError, match=r"1_Sparse/model\.safetensors is indexed by token"):
        trim(base, "Greek", weights=True)


@pytest.mark.parametrize(
    ("lost", "fault"),
    [
        ("▁government", "kept text splits otherwise"),
        ("▁govern", "can no longer be produced"),
        ("λ", "splits otherwise"),
    ],
)
def test_a_run_that_breaks_a_promise_writes_nothing(trim, base, monkeypatch, lost, fault):
    kept = choosing.Chooser.kept
    monkeypatch.setattr(
        choosing.Chooser, "kept", lambda self, size: [i for i in kept(self, size) if self._original.pieces[i] != lost]
    )
    with pytest.raises(BrokenPromiseError, match=fault):
        trim(base, "Greek", text=TEXT)


def test_verify_finds_an_id_that_did_not_follow(base, copy):
    with editing(copy / "generation_config.json") as config:
        config["eos_token_id"] = [2, 7000]
    assert "eos_token_id.1 in generation_config.json" in faults(copy, base)


def test_verify_finds_a_wrong_id_map(base, copy):
    kept = read_id_map((copy / "id_map.csv").read_bytes())
    (copy / "id_map.csv").write_bytes(write_id_map([*kept[:-2], kept[-1], kept[-2]], {}))
    assert "not where the id map puts them (2," in faults(copy, base)


def test_verify_tells_trained_rows_from_rows_that_were_only_cut_off(base, copy):
    from safetensors.torch import save_file

    old, new, torch = tensors(base), tensors(copy), module("torch")
    for name in ("report.json", "id_map.csv", *(path.name for path in copy.glob("model*"))):
        (copy / name).unlink()
    torch.manual_seed(0)
    save_file({name: rows + 0.003 * torch.randn(rows.shape) for name, rows in new.items()}, copy / "model.safetensors")
    assert faults(copy, base) == ""
    save_file({name: old[name][: len(rows)] for name, rows in new.items()}, copy / "model.safetensors")
    assert "rows of lm_head.weight do not follow" in faults(copy, base)


def test_the_id_map_is_read_as_a_spreadsheet_saves_it():
    written = write_id_map([0, 5, 9], {0: "=1", 5: "a\n7,8"})
    assert b"'=1" in written
    assert read_id_map(b"\xef\xbb\xbfIds\n\n" + written.replace(b",", b";")) == read_id_map(written) == [0, 5, 9]
    with pytest.raises(TokengraftError, match="damaged"):
        read_id_map(written.decode().encode("utf-16"))


def test_text_is_kept_as_sentence_transformers_lowercases_it(trim, base, tmp_path):
    from tokenizers import Tokenizer

    lowering = shutil.copytree(base, tmp_path / "base")
    (lowering / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    line = "The Government Said THAT People Work"
    whole, kept = (
        Tokenizer.from_file(str(folder / "tokenizer.json"))
        for folder in (trim(base, "Latin"), trim(lowering, text=[line]))
    )
    assert all(kept.encode(text).tokens == whole.encode(text).tokens for text in (line, line.lower()))
