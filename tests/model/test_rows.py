"""Results are read back with safetensors, torch and transformers, none of which wrote them."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from small_models import SMOL, T5, TEMPLATE, XLMR, adapt, add_tensor, contents, editing, llama, tensors
from support import module

from tokengraft.vocab.tokenizer_json import merge_pairs

EMBED, HEAD = "model.embed_tokens.weight", "lm_head.weight"
WEIGHTS = "weights", "--no-measure-model"  # tests/distill/test_measuring.py has the comparison


def new_pieces(folder):
    with (folder / "replaced_ids.csv").open(encoding="utf-8", newline="") as file:
        return {int(row["id"]): row["new_piece"] for row in csv.DictReader(file)}


def changed_rows(before, after):
    """For each tensor that differs in any bit, the rows that differ or are new."""
    torch, changed = module("torch"), {}
    assert before.keys() == after.keys()
    for name, old in before.items():
        new = after[name]
        assert new.dtype == old.dtype and new.shape[1:] == old.shape[1:]
        bits = [t.reshape(len(old), -1).view(torch.int16) for t in (old, new[: len(old)])]
        if rows := (bits[0] != bits[1]).any(1).nonzero()[:, 0].tolist() + list(range(len(old), len(new))):
            changed[name] = rows
    return changed


def parts_of(model, piece):
    proto = ModelProto.FromString(model)
    proto.normalizer_spec.add_dummy_prefix = False
    return SentencePieceProcessor.from_proto(proto.SerializeToString()).encode(piece.replace("▁", " "))


def test_a_sharded_untied_model_changes_in_exactly_the_replaced_rows(cli, base, adapted, small, tmp_path):
    torch = module("torch")
    summary = cli(*WEIGHTS, adapted, "--output", tmp_path / "out", "--json").json
    assert (summary["replaced"], summary["appended"]) == (300, 0)
    before, after, pieces = tensors(base), tensors(tmp_path / "out"), new_pieces(adapted)
    assert len(list(base.glob("*.safetensors"))) > 1
    assert changed_rows(before, after) == {EMBED: list(pieces), HEAD: list(pieces)}
    for i, piece in list(pieces.items())[::15]:
        parts = parts_of(small.read_bytes(), piece)
        rising = torch.arange(1.0, len(parts) + 1) / sum(range(len(parts) + 1))
        torch.testing.assert_close(after[EMBED][i], (rising @ before[EMBED][parts].float()).bfloat16())
        torch.testing.assert_close(after[HEAD][i], (rising.flip(0) @ before[HEAD][parts].float()).bfloat16())
    assert cli("verify", tmp_path / "out", "--original", base).status == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_tied_rows_are_the_mean_of_their_parts(cli, adapted, small, tmp_path, dtype):
    base = llama(tmp_path / "base", small, dtype, tie_word_embeddings=True)
    assert cli(*WEIGHTS, adapted, "--checkpoint", base, "--output", tmp_path / "out").status == 0
    before, after, pieces = tensors(base), tensors(tmp_path / "out"), new_pieces(adapted)
    assert changed_rows(before, after) == {EMBED: list(pieces)}
    for i, piece in list(pieces.items())[::60]:
        mean = before[EMBED][parts_of(small.read_bytes(), piece)].double().mean(0)
        module("torch").testing.assert_close(after[EMBED][i], mean.to(after[EMBED].dtype))


@pytest.mark.parametrize(("rows", "expected"), [(8000, 8100), (8064, 8100), (8128, 8128)])
def test_growing_uses_the_padding_first_and_keeps_three_sizes_equal(cli, grown, small, tmp_path, rows, expected):
    base, out = llama(tmp_path / "base", small, shard="300KB", vocab_size=rows), tmp_path / "out"
    assert cli(*WEIGHTS, grown, "--checkpoint", base, "--output", out).status == 0
    after, ids = tensors(out), list(range(8000, 8100))
    assert changed_rows(tensors(base), after) == {EMBED: ids, HEAD: ids}
    assert json.loads((out / "config.json").read_text())["vocab_size"] == len(after[EMBED]) == expected
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in after.values())
    model = module("transformers").AutoModelForCausalLM.from_pretrained(out)
    assert model.lm_head.weight.equal(after[HEAD])


def test_a_trained_checkpoint_loses_only_the_ids_that_changed_since(cli, base, adapted, shared, tmp_path):
    from tokenizers import Tokenizer

    trained = llama(tmp_path / "trained", adapted, "float16")
    retrained = shutil.copytree(adapted, tmp_path / "retrained")
    (old, piece), (other, _) = sorted(new_pieces(adapted).items())[-2:]
    # The next version differs by one piece that is new, and one that has moved.
    with editing(retrained / "tokenizer.json") as document:
        by_id = {i: text for text, i in document["model"]["vocab"].items()}
        gone = by_id[other]
        by_id |= {old: "▁السلامعليكم", other: piece}
        document["model"]["vocab"] = {text: i for i, text in by_id.items()}
        document["model"]["merges"] = [
            pair for pair in merge_pairs(document["model"]) if gone not in (*pair, "".join(pair))
        ]
    assert cli(*WEIGHTS, retrained, "--checkpoint", trained).status == 0
    before, after = tensors(trained), tensors(retrained)
    assert changed_rows(before, after) == {EMBED: [old, other], HEAD: [old, other]}
    assert after[EMBED][other].equal(before[EMBED][old])
    parts = [token.id for token in Tokenizer.from_file(str(trained / "tokenizer.json")).model.tokenize("▁السلامعليكم")]
    assert set(parts) & new_pieces(adapted).keys()
    rows = before[EMBED][parts]
    assert (rows.min(0).values <= after[EMBED][old]).all() and (after[EMBED][old] <= rows.max(0).values).all()


def test_in_place_it_replaces_earlier_shards_and_leaves_the_users_files(cli, base, adapted, small, tmp_path):
    folder = shutil.copytree(adapted, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    assert "`tokenizer distill` does that" in cli(*WEIGHTS, folder).out
    first = contents(folder)
    assert "need new values" not in first["report.json"].decode() + first["report.html"].decode()
    assert cli(*WEIGHTS, folder).status == 0 and contents(folder) == first
    assert cli(*WEIGHTS, folder, "--checkpoint", llama(tmp_path / "whole", small)).status == 0
    assert [path.name for path in folder.glob("model*")] == ["model.safetensors"]
    assert (folder / "notes.txt").read_text() == "mine"


def test_what_the_user_added_or_edited_outlasts_every_run(cli, adapted, small, tmp_path):
    folder = shutil.copytree(adapted, tmp_path / "model")
    with editing(folder / "config.json") as config:
        config["max_position_embeddings"] = 77
    with editing(folder / "generation_config.json") as config:
        config["max_new_tokens"] = 7
    with editing(folder / "report.json") as report:
        del report["files"]["chat_template.jinja"]  # as if the base had none
    (folder / "chat_template.jinja").write_text("mine")
    theirs = {name: contents(folder)[name] for name in ("config.json", "generation_config.json", "chat_template.jinja")}
    for output in (folder, folder, tmp_path / "other"):
        assert cli(*WEIGHTS, folder, "--output", output).status == 0
        assert contents(output).items() >= theirs.items()
    assert "chat_template.jinja" not in json.loads((folder / "report.json").read_bytes())["files"]
    assert "config.json was edited" in cli(*WEIGHTS, folder, "--checkpoint", llama(tmp_path / "new", small)).err
    with editing(folder / "config.json") as config:
        config["vocab_size"] = 9000
    assert "Set its vocab_size to 8000" in cli(*WEIGHTS, folder).err


def test_pieces_that_the_tokenizer_lost_from_its_end_are_not_produced(cli, adapted, grown, tmp_path):
    trained = llama(tmp_path / "trained", grown, vocab_size=8100)
    assert "last 100 pieces" in cli(*WEIGHTS, adapted, "--checkpoint", trained, "--output", tmp_path / "out").out
    mean = tensors(trained)[HEAD].mean(0).expand(100, -1)
    module("torch").testing.assert_close(tensors(tmp_path / "out")[HEAD][8000:], mean)


def test_running_again_starts_from_the_same_checkpoint_and_not_from_the_base(cli, adapted, small, tmp_path):
    trained, out = llama(tmp_path / "trained", small, "float16"), tmp_path / "out"
    assert cli(*WEIGHTS, adapted, "--checkpoint", trained, "--output", out).status == 0
    first = contents(out)
    assert f"from the weights of {trained}" in cli(*WEIGHTS, out).out
    assert contents(out) == first


def test_other_copies_of_the_weights_and_a_trainers_files_are_left_out(cli, base, adapted, tmp_path):
    copy = shutil.copytree(base, tmp_path / "base")
    for name in ("pytorch_model.bin", "consolidated.safetensors", "generated_predictions.jsonl"):
        (copy / name).write_bytes(b"stale")
    result = cli(*WEIGHTS, adapted, "--checkpoint", copy, "--output", tmp_path / "out")
    assert "consolidated.safetensors, pytorch_model.bin" in result.out
    assert "generated_predictions.jsonl" in result.out
    assert b"stale" not in contents(tmp_path / "out").values()


def test_a_chat_checkpoint_keeps_its_template_and_the_tokens_in_it(cli, grown, small, tmp_path):
    chat, bare = llama(tmp_path / "chat", small), shutil.copytree(grown, tmp_path / "bare")
    (chat / "chat_template.jinja").write_text(template := f"{TEMPLATE}!")
    (bare / "chat_template.jinja").unlink()
    for n, folder in enumerate([grown, bare]):
        assert cli(*WEIGHTS, folder, "--checkpoint", chat, "--output", tmp_path / str(n)).status == 0
        assert (tmp_path / str(n) / "chat_template.jinja").read_text() == template
    (bare / "chat_template.jinja").write_text("mine")
    assert cli(*WEIGHTS, bare, "--checkpoint", chat).status == 0 and contents(bare)["chat_template.jinja"] == b"mine"
    with editing(chat / "tokenizer_config.json") as config:
        config["added_tokens_decoder"] = {"8000": {"content": "[INST]"}}
    assert "template uses '[INST]'" in cli(*WEIGHTS, bare, "--checkpoint", chat, "--output", tmp_path / "other").err


def test_a_second_table_indexed_by_token_is_found(cli, adapted, small, tmp_path):
    base, name = llama(tmp_path / "base", small), "model.embed_tokens_per_layer.weight"  # Gemma 3n's
    add_tensor(base, name, module("torch").rand(8000, 6))
    assert cli(*WEIGHTS, adapted, "--checkpoint", base, "--output", tmp_path / "out").status == 0
    ids = list(new_pieces(adapted))
    assert changed_rows(tensors(base), tensors(tmp_path / "out")) == {EMBED: ids, HEAD: ids, name: ids}


def _truncate(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-10])


def _append_pad_token(folder):
    (folder / "added_tokens.json").write_text('{"<pad>": 8000}')
    with editing(folder / "config.json") as config:
        config["pad_token_id"] = 8000


def _end_at_an_added_token(folder):
    (folder / "added_tokens.json").write_text('{"<end>": 8100}')
    with editing(folder / "generation_config.json") as config:
        config["eos_token_id"] = [2, 8100]


def _reverse_pieces(folder):
    with editing(folder / "tokenizer.model") as proto:
        for entry, piece in zip(proto.pieces[259:], [entry.piece for entry in proto.pieces[:258:-1]], strict=True):
            entry.piece = piece


REFUSALS = {
    "LlamaForCausalLM: model.router.table [4, 8000]": lambda folder: add_tensor(
        folder, "model.router.table", module("torch").rand(4, 8000)
    ),
    "lm_head.weight is stored as I8": lambda folder: add_tensor(folder, HEAD, tensors(folder)[HEAD].char()),
    "holds NaN": lambda folder: add_tensor(folder, HEAD, tensors(folder)[HEAD] * float("nan")),
    "model.safetensors is damaged": _truncate,
    "pytorch_model.bin is never loaded": lambda folder: (folder / "model.safetensors").rename(
        folder / "pytorch_model.bin"
    ),
    "has no tokenizer.json or other": lambda folder: (folder / "tokenizer.model").unlink(),
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "pad_token_id is 8000": _append_pad_token,
    "eos_token_id is 8100": _end_at_an_added_token,
    "was not adapted from this checkpoint": _reverse_pieces,
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_checkpoint_that_cannot_be_placed_is_refused_by_name(cli, grown, small, tmp_path, cause):
    base = llama(tmp_path / "base", small)
    REFUSALS[cause](base)
    result = cli(*WEIGHTS, grown, "--checkpoint", base, "--output", tmp_path / "out")
    assert result.status == 1 and cause in result.err
    assert not (tmp_path / "out").exists()


def test_it_never_writes_over_a_checkpoint(cli, base, adapted, tmp_path):
    assert "base's own folder" in cli(*WEIGHTS, adapted, "--output", base).err
    assert "--checkpoint" in cli(*WEIGHTS, base).err
    assert cli(*WEIGHTS, adapted, "--output", tmp_path / "out").status == 0
    shard = next((tmp_path / "out").glob("*.safetensors"))
    shard.write_bytes(trained := shard.read_bytes()[:-2] + b"!!")
    assert "out.previous-1" in cli(*WEIGHTS, tmp_path / "out").out
    assert (tmp_path / "out.previous-1" / shard.name).read_bytes() == trained


def test_training_never_writes_over_a_models_tokenizer(cli, base, arabic, tmp_path):
    model = shutil.copytree(base, tmp_path / "model")
    result = cli("train", "--training-data", arabic, "--vocab-size", 300, "--output-prefix", model / "spiece")
    assert "would become the tokenizer of model-" in result.err and contents(model) == contents(base)


def test_the_module_that_a_tokenizer_names_comes_along(cli, base, adapted, tmp_path):
    folder = shutil.copytree(adapted, tmp_path / "saved", ignore=shutil.ignore_patterns("re*"))
    (folder / "tokenization_generic.py").write_text("pass")
    assert cli(*WEIGHTS, folder, "--checkpoint", base, "--output", tmp_path / "out").status == 0
    assert (tmp_path / "out/tokenization_generic.py").read_text() == "pass"


def test_it_needs_no_torch_and_no_memory_for_the_other_tensors(adapted, small, tmp_path):
    base = llama(tmp_path / "base", small)
    add_tensor(base, "model.layers.0.large", module("torch").zeros(2**27))  # 512 MB
    code = (
        "import sys; sys.modules.update(torch=None, transformers=None, prefect=None); from tokengraft.cli import main;"
        "assert main(sys.argv[1:]) == 0; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    argv = [sys.executable, "-c", code, "weights", adapted, "--checkpoint", base, "--output", tmp_path / "out"]
    peak_kb = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()[-1]
    assert int(peak_kb) < 350_000
    shutil.rmtree(tmp_path)


def test_from_and_to_s3(cli, base, adapted, s3, tmp_path):
    from tokengraft.storage.locations import filesystem

    fs, root = filesystem(s3)
    fs.pipe({f"{root}/base/{name}": content for name, content in contents(base).items()})
    assert cli(*WEIGHTS, adapted, "--checkpoint", f"{s3}/base", "--output", f"{s3}/out").status == 0
    assert cli(*WEIGHTS, adapted, "--output", tmp_path / "out").status == 0
    assert all(fs.cat(f"{root}/out/{path.name}") == path.read_bytes() for path in (tmp_path / "out").glob("model*"))
    assert "new rows" in cli("verify", f"{s3}/out", "--original", f"{s3}/base", "--json").json["checks"]


@pytest.mark.parametrize(
    ("repo", "goal", "auto", "tables", "first"),
    [
        (SMOL, ["--grow", 200], "AutoModelForCausalLM", [EMBED], 49152),
        (T5, ["--grow", 200], "AutoModelForSeq2SeqLM", ["shared.weight"], 32100),
        (XLMR, [], "AutoModelForMaskedLM", ["lm_head.bias", "roberta.embeddings.word_embeddings.weight"], None),
    ],
)
def test_real_models(cli, hub_model, arabic, tmp_path, repo, goal, auto, tables, first):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    torch, transformers = module("torch"), module("transformers")
    folder = adapt(hub_model(repo), arabic, tmp_path / "model", *goal)
    assert cli(*WEIGHTS, folder).status == 0
    original = Path(hf_hub_download(repo, "model.safetensors")).parent
    before, after = tensors(original), tensors(folder)
    old, new = (Tokenizer.from_file(str(place / "tokenizer.json")) for place in (original, folder))
    ids = [i for i in range(new.get_vocab_size()) if old.id_to_token(i) != new.id_to_token(i)]
    assert ids == list(range(first, first + 200)) if first else len(ids) == 300
    assert changed_rows(before, after) == dict.fromkeys(tables, ids)

    # T5 has no Arabic, so its rows are those of no parts.
    for i in [] if repo == T5 else ids[::20]:
        parts = [token.id for token in old.model.tokenize(new.id_to_token(i))]
        for name in tables:
            torch.testing.assert_close(after[name][i], before[name][parts].double().mean(0).to(after[name].dtype))

    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(folder),
        getattr(transformers, auto).from_pretrained(folder),
    )
    given = tokenizer(arabic.read_text(encoding="utf-8")[:200], return_tensors="pt")["input_ids"]
    assert set(given[0].tolist()) & set(ids)
    assert model(given, labels=given).loss.isfinite()
    assert cli("verify", folder, "--original", repo).status == 0
    shutil.rmtree(folder)
