"""The result as transformers loads it, for each way in which a base is shipped."""

import csv
import json
import shutil

import pytest
from grafting import ARABIC, SAMPLES, adapt, lines_of, new_pieces, processor, proto
from small_models import T5, TEMPLATE, XLMR, cut_down, editing
from transformers import AutoTokenizer

from tokengraft import TokengraftError

LINES = lines_of(ARABIC)
OTHERS = [*SAMPLES["English"], *SAMPLES["Code"], *SAMPLES["Russian"], "    indented\n\t\ttabs  and   spaces", "😀 ﷽"]
CHAT = [{"role": "user", "content": "What is a token?"}]


def ids(tokenizer, lines):
    return tokenizer(lines, add_special_tokens=False).input_ids


def rows(folder):
    with (folder / "replaced_ids.csv").open(encoding="utf-8", newline="") as file:
        return {int(row["id"]): row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def small(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


def shipped(folder, model, with_json, **config):
    folder.mkdir()
    shutil.copy(model, folder / "tokenizer.model")
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": TEMPLATE}))
    if with_json:
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture
def gemma(small, tmp_path):
    """Gemma's habits: no dummy prefix, and user-defined placeholders, turn markers and runs of spaces."""
    path = shutil.copy(small, tmp_path / "gemma.model")
    with editing(path) as model:
        model.normalizer_spec.add_dummy_prefix = False
        for entry in model.pieces:
            if len(entry.piece) > 1 and not entry.piece.strip("▁"):
                entry.type, entry.score = entry.USER_DEFINED, 0
        for piece in ["<pad>", "<mask>", "<start_of_turn>", *(f"<unused{n}>" for n in range(40))]:
            model.pieces.add(piece=piece, type=model.pieces[0].USER_DEFINED)
    return path


@pytest.mark.parametrize("phrases", [False, True])
def test_a_bare_model_gives_exactly_sentencepieces_ids(mistral, tmp_path, phrases):
    adapt(mistral, ARABIC, tmp_path, vocab_size=500, phrases=phrases)
    loaded, lines = AutoTokenizer.from_pretrained(tmp_path), [*LINES, *OTHERS, *SAMPLES["Chinese"]]
    assert ids(loaded, lines) == processor(tmp_path).encode(lines)
    assert loaded.batch_decode(ids(loaded, lines)) == lines
    assert (len(loaded), loaded.bos_token_id, loaded.eos_token_id) == (32000, 1, 2)
    assert loaded.added_tokens_decoder.keys() == {0, 1, 2}


@pytest.mark.parametrize("with_json", [False, True])
@pytest.mark.parametrize("family", ["Llama", "Gemma"])
def test_prompts_keep_their_ids_and_new_pieces_work(small, gemma, tmp_path, family, with_json):
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    model = small if family == "Llama" else gemma
    base = shipped(tmp_path / "base", model, with_json, tokenizer_class=f"{family}Tokenizer", **tokens)
    adapt(base, ARABIC, tmp_path / "out", vocab_size=300)
    before, after = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (type(after), len(after), after.special_tokens_map) == (type(before), len(before), before.special_tokens_map)
    assert after.apply_chat_template(CHAT) == before.apply_chat_template(CHAT)
    prompts = [*SAMPLES["English"], "<s>Hi</s> there<s> you"]
    assert after(prompts).input_ids == before(prompts).input_ids
    assert ids(after, LINES) == processor(tmp_path / "out").encode(LINES)


def test_a_bases_own_json_changes_only_in_vocabulary_and_merges(small, tmp_path):
    base = shipped(tmp_path / "base", small, True, tokenizer_class="LlamaTokenizer")
    for stale in ("tekken.json", "vocab.json", "tokenizer.model.v3"):
        (base / stale).write_text("{}")
    adapt(base, ARABIC, tmp_path / "out", vocab_size=300)
    old, new = (json.loads((folder / "tokenizer.json").read_text()) for folder in (base, tmp_path / "out"))
    for document in (old, new):
        del document["model"]["vocab"], document["model"]["merges"]
    assert old == new
    assert not {"tekken.json", "vocab.json", "tokenizer.model.v3"} & {
        path.name for path in (tmp_path / "out").iterdir()
    }


def test_a_base_whose_json_is_stale_is_refused(small, tmp_path):
    base = shipped(tmp_path / "base", small, True, tokenizer_class="LlamaTokenizer")
    adapt(base, ARABIC, tmp_path / "first", vocab_size=300)
    shutil.copy(tmp_path / "first/tokenizer.model", base)
    with pytest.raises(TokengraftError, match=r"does not match its \.model"):
        adapt(base, ARABIC, tmp_path / "out")


@pytest.mark.parametrize("with_json", [False, True])
def test_placeholders_are_freed_on_request_unless_a_template_uses_them(gemma, tmp_path, with_json):
    base = shipped(
        tmp_path / "base", gemma, with_json, tokenizer_class="GemmaTokenizer", bos_token="<s>", eos_token="</s>"
    )
    (base / "chat_template.jinja").write_text("<unused3>" + TEMPLATE)
    assert adapt(base, ARABIC, tmp_path / "out", ["placeholders"])["pieces"]["new"] == 39
    assert {row["old_piece"] for row in rows(tmp_path / "out").values()} == {
        f"<unused{n}>" for n in range(40) if n != 3
    }
    assert {entry.type for entry in new_pieces(base, tmp_path / "out").values()} == {1}
    before, after = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(tmp_path / "out")
    assert len(after) == len(before)
    assert after.added_tokens_decoder.keys().isdisjoint(rows(tmp_path / "out"))
    assert after.apply_chat_template(CHAT) == before.apply_chat_template(CHAT)
    assert ids(after, LINES) == processor(tmp_path / "out").encode(LINES)


@pytest.mark.parametrize(("repo", "size"), [(T5, 32100), (XLMR, 250002)])
def test_growing_moves_no_added_token(hub_model, tmp_path, repo, size):
    adapt(hub_model(repo), ARABIC, tmp_path, (), grow=100)
    before, after = AutoTokenizer.from_pretrained(repo), AutoTokenizer.from_pretrained(tmp_path)
    assert before.get_vocab().items() <= after.get_vocab().items()
    assert (len(before), len(after), after.all_special_ids) == (size, size + 100, before.all_special_ids)
    assert list(rows(tmp_path)) == list(range(size, size + 100))
    assert json.loads((tmp_path / "config.json").read_text())["vocab_size"] == size + 100
    prompts = [*SAMPLES["English"], "The <extra_id_0> walks in <mask> park"]
    assert after(prompts).input_ids == before(prompts).input_ids
    assert any(i >= size for line in ids(after, LINES) for i in line)
    assert after.unk_token_id not in ids(after, ["في المدينة"])[0]
    assert [after.convert_ids_to_tokens(i) for i in rows(tmp_path)] == [r["new_piece"] for r in rows(tmp_path).values()]


def test_raised_unigram_scores_make_no_ties_for_the_libraries_to_break_differently(shared, hub_model, tmp_path):
    """With one margin for all, ikke|l and ikk|el would have the same sum."""
    lines = lines_of(shared / "corpora/fi.train.txt.gz", 2000)
    adapt(hub_model(T5), lines, tmp_path, (), grow=800)
    words, model = sorted(set(" ".join(lines).split())), processor(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    pairs = zip(map(loaded.convert_ids_to_tokens, ids(loaded, words)), model.encode(words), strict=True)
    assert [ours for ours, theirs in pairs if sorted(ours) != sorted(model.id_to_piece(theirs))] == []


def test_growing_past_a_bpe_models_added_tokens_is_refused(small, tmp_path):
    base = shipped(tmp_path / "base", small, False, tokenizer_class="LlamaTokenizer")
    (base / "added_tokens.json").write_text('{"<|end|>": 8000}')
    with pytest.raises(TokengraftError, match="would move the base's added tokens"):
        adapt(base, ARABIC, tmp_path / "out", grow=10)
    adapt(base, ARABIC, tmp_path / "out", vocab_size=50)
    assert ids(AutoTokenizer.from_pretrained(tmp_path / "out"), ["<|end|>"]) == [[8000]]


def test_phrases_are_refused_where_the_json_splits_at_spaces(hub_model, tmp_path):
    with pytest.raises(TokengraftError, match="splits text at spaces"):
        adapt(hub_model(T5), ARABIC, tmp_path, grow=100, phrases=True)


def test_the_table_lists_each_id_and_holds_no_formula(small, tmp_path):
    adapt(small, ["كتب -كتب -كتب @كتب"] * 50, tmp_path, phrases=True)
    table, old = rows(tmp_path), proto(small).pieces
    new = {i: entry.piece for i, entry in new_pieces(small, tmp_path).items()}
    assert {i: (row["old_piece"], row["new_piece"].lstrip("'")) for i, row in table.items()} == {
        i: (old[i].piece, piece) for i, piece in new.items()
    }
    texts = [row["new_text"] for row in table.values()]
    assert any(text.startswith("'") for text in texts)
    assert not any(text.lstrip().startswith(("-", "@")) for text in texts)
