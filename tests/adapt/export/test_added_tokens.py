"""--add-tokens and --add-special-tokens, on each way in which a base treats spaces."""

import json
import shutil

import pytest
from grafting import ARABIC, SAMPLES, lines_of, processor
from ranked_bases import SIZE, json_ids, mistral_ids, new_ids, notes
from small_models import T5, adapt, cut_down, editing, llama, tensors
from transformers import AutoTokenizer

from tokengraft import TokengraftError, Tokenizer, TokenizerManager
from tokengraft.adapt.graft.tokens import wanted_tokens
from tokengraft.vocab.load import load
from tokengraft.vocab.source import fetch_tokenizer

TERMS = ["COVID-19", "BRCA1", "torch.nn", "New York", "Zürich"]
SPECIAL = "<|tool_call|>"
TEXTS = [
    "In New York, COVID-19 (and BRCA1) reached Zürich.",
    "COVID-19 is not torch.nn.Linear",
    f"Call {SPECIAL} now, or{SPECIAL}later",
    "New York",
]
CJK = ("--replacement-languages", "CJK_merged", "--vocab-size", 40)


@pytest.fixture(scope="module")
def adding(tmp_path_factory):
    path = tmp_path_factory.mktemp("terms") / "terms.txt"
    path.write_text("\n".join([*TERMS, "the", "BRCA1"]), encoding="utf-8")
    return ("--add-tokens", path, "--add-special-tokens", SPECIAL)


@pytest.fixture(scope="module")
def small(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


def added(folder):
    return json.loads((folder / "report.json").read_bytes())["added_tokens"]


def check(cli, base, folder, saved, spaces_kept=True, known=()):
    """In transformers, before and after saving. Where spaces are not kept, as after its own `add_tokens`."""
    assert ("lose a space" in notes(folder)) != spaces_kept
    ids, loaded = added(folder), AutoTokenizer.from_pretrained(folder)
    assert ids.keys() == {*TERMS, SPECIAL} - {*known} and ids.items() <= loaded.get_added_vocab().items()
    assert set(ids.values()) <= new_ids(folder) and SPECIAL in loaded.all_special_tokens
    if not spaces_kept:
        (by_hand := AutoTokenizer.from_pretrained(base)).add_tokens([term for term in TERMS if term not in known])
        by_hand.add_tokens([SPECIAL], special_tokens=True)
    loaded.save_pretrained(saved)
    for tokenizer in (loaded, AutoTokenizer.from_pretrained(saved)):
        encoded = tokenizer(TEXTS, add_special_tokens=False).input_ids
        if spaces_kept:
            assert encoded == json_ids(folder, TEXTS) and tokenizer.batch_decode(encoded) == TEXTS
        elif tokenizer is loaded:
            assert list(map(tokenizer.tokenize, TEXTS)) == list(map(by_hand.tokenize, TEXTS))
        assert all(
            one.count(i) == text.count(term)
            for text, one in zip(TEXTS, encoded, strict=True)
            for term, i in ids.items()
        )
        assert tokenizer.decode(encoded[2], skip_special_tokens=True) == tokenizer.decode(
            [i for i in encoded[2] if i != ids[SPECIAL]]
        )
    assert "exception to the second promise" in notes(folder) and f"already: {len(known) + 1}, such as" in notes(folder)
    assert cli("verify", folder, "--original", base).status == 0
    return loaded


def test_a_bare_model_gets_user_defined_pieces_in_freed_ids(cli, small, adding, tmp_path):
    folder = adapt(small, ARABIC, tmp_path / "ar", *CJK, *adding)
    loaded, lines = check(cli, small, folder, tmp_path / "saved"), [*TEXTS[:3], *lines_of(ARABIC)]
    assert len(loaded) == 8000 and len(new_ids(folder)) == 46
    assert json_ids(folder, lines) == processor(folder).encode(lines)
    assert json_ids(folder, SAMPLES["English"]) == processor(small).encode(SAMPLES["English"])
    assert cli("gguf", folder, "--output", tmp_path / "a.gguf").status == 0


@pytest.mark.parametrize("legacy", [False, True])
def test_llamas_class_keeps_its_prompts(cli, small, adding, tmp_path, legacy):
    (base := tmp_path / "base").mkdir()
    shutil.copy(small, base / "tokenizer.model")
    Tokenizer.load(small).save(base)
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "added_tokens_decoder": {}}
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    (base / "config.json").write_text('{"model_type": "llama"}')
    folder = adapt(base, ARABIC, tmp_path / "ar", "--grow", 30, *adding)
    loaded, before = check(cli, base, folder, tmp_path / "saved", not legacy), AutoTokenizer.from_pretrained(base)
    prompts = ["<s>Hello</s>world", "Hello</s> world", " Hello  you"]
    assert loaded(prompts).input_ids == before(prompts).input_ids and loaded.eos_token == "</s>"
    assert (len(loaded), sorted(added(folder).values())) == (8030, list(range(8000, 8006)))


def test_t5_keeps_its_sentinels(cli, hub_model, adding, tmp_path):
    folder = adapt(hub_model(T5), ARABIC, tmp_path / "ar", "--grow", 50, *adding)
    loaded, before = check(cli, T5, folder, tmp_path / "saved", False, ["Zürich"]), AutoTokenizer.from_pretrained(T5)
    prompts = [*SAMPLES["English"], "The <extra_id_0> walks  in<extra_id_1>park "]
    assert loaded(prompts).input_ids == before(prompts).input_ids
    assert set(before.all_special_ids) < set(loaded.all_special_ids) and min(added(folder).values()) == 32100


def test_tokens_take_placeholders_first_and_get_rows(cli, meta, adding, tmp_path):
    base = llama(tmp_path / "base", meta, vocab_size=SIZE + 22)
    folder = adapt(base, ARABIC, tmp_path / "ar", "--grow", 20, *adding)
    assert cli("weights", folder, "--no-measure-model").status == 0
    assert len(check(cli, base, folder, tmp_path / "saved")) == SIZE + 42
    assert sorted(added(folder).values()) == list(range(SIZE + 2, SIZE + 8))
    old, new = (tensors(one)["model.embed_tokens.weight"] for one in (base, folder))
    assert not any(old[i].equal(new[i]) for i in added(folder).values()) and old[: SIZE + 2].equal(new[: SIZE + 2])


def test_an_added_token_past_the_matrix_is_not_said_to_be_lost(cli, alibaba, tmp_path):
    """As Gemma 3's <image_soft_token> is."""
    base = llama(tmp_path / "base", alibaba, vocab_size=SIZE + 2)
    result = cli("weights", adapt(base, ARABIC, tmp_path / "ar", "--grow", 5), "--no-measure-model")
    assert result.status == 0 and "tokenizer lacks" not in result.out and "no token for" not in result.out


def test_then_freed_ids_and_last_appended_ones(cli, alibaba, adding, tmp_path):
    base = llama(tmp_path / "base", alibaba, vocab_size=SIZE + 16)
    (base / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    folder = adapt(base, ARABIC, tmp_path / "freed", "--replacement-languages", "Cyrillic", "--grow", 9, *adding)
    check(cli, base, folder, tmp_path / "saved")
    assert max(added(folder).values()) < SIZE
    folder = adapt(base, ARABIC, tmp_path / "grown", "--grow", 6, *adding)
    assert new_ids(folder) == set(added(folder).values()) == set(range(SIZE + 3, SIZE + 9))
    assert cli("weights", folder, "--json").json["appended"] == 6


def test_tekken_names_special_tokens_among_its_control_ids_and_takes_no_word_there(cli, nemo, adding, tmp_path):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    with pytest.raises(TokengraftError, match="decoding would drop 'amoxicillin'"):
        wanted_tokens(load(fetch_tokenizer(str(nemo))), ["amoxicillin"], [SPECIAL])
    folder = adapt(nemo, ARABIC, tmp_path / "ar", "--grow", 20, "--add-special-tokens", SPECIAL, "amoxicillin")
    assert Tekkenizer.from_file(folder / "tekken.json").get_special_token(SPECIAL) == added(folder)[SPECIAL] == 20
    assert json_ids(folder, lines_of(ARABIC)) == mistral_ids(folder / "tekken.json", lines_of(ARABIC))
    assert cli("verify", folder).status == 0
    with editing(folder / "tokenizer.json") as document:  # as earlier releases wrote a term
        document["added_tokens"][21]["special"] = False
    assert "words as control tokens" in cli("verify", folder).err


@pytest.mark.parametrize("base", ["alibaba", "small"])
def test_terms_may_overlap_and_keep_a_leading_space_from_json(request, tmp_path, base):
    terms = ["such as", ", such as", "such as the", "(such", " of the"]
    (listed := tmp_path / "terms.jsonl").write_text("\n".join(map(json.dumps, [*terms, " the"])))
    folder = adapt(request.getfixturevalue(base), ARABIC, tmp_path / "ar", "--grow", 9, "--add-tokens", listed)
    assert list(added(folder)) == terms
    texts = ["most of the cells", "a roof therapy"]
    assert [added(folder)[" of the"] in ids for ids in json_ids(folder, texts)] == [True, False]


def test_a_hidden_token_is_refused_by_both_names_and_many_words_get_advice(cli, alibaba, tmp_path):
    words = sorted({word for word in lines_of(ARABIC)[0].split() + lines_of(ARABIC)[1].split() if word.isalpha()})
    (listed := tmp_path / "terms.txt").write_text("".join(f"  {word}\n" for word in words), encoding="utf-8")
    folder = adapt(alibaba, ARABIC, tmp_path / "ar", "--grow", 40, "--add-tokens", listed)
    assert set(added(folder)) == set(words) and "can make text longer" in notes(folder)
    listed.write_text("a<|x|>b")
    merge = ("merge", "--original", alibaba, "--new", tmp_path / "ar-learnt.json", "--output", tmp_path / "out")
    said = cli(*merge, "--grow", 40, "--add-tokens", listed, "--add-special-tokens", "<|x|>").err
    assert "'a<|x|>b' would never be found, since '<|x|>' is found inside it" in said


def test_a_piece_that_its_text_does_not_encode_to_becomes_a_token_in_place(cli, small, tmp_path):
    (tmp_path / "terms.txt").write_text("ction\nthe\nThe")
    assert len(processor(small).encode("ction")) > 1
    base = llama(tmp_path / "base", small)
    folder = adapt(base, ARABIC, tmp_path / "ar", *CJK, "--add-tokens", tmp_path / "terms.txt")
    i = processor(small).piece_to_id("ction")
    assert added(folder) == {"ction": i} and i not in new_ids(folder) and "already: 2" in notes(folder)
    assert AutoTokenizer.from_pretrained(folder).encode("ction", add_special_tokens=False) == [i]
    assert json_ids(folder, ["a fiction"]) == processor(folder).encode(["a fiction"])
    assert (
        cli("weights", folder, "--no-measure-model").status == 0
        and cli("verify", folder, "--original", base).status == 0
    )


def test_a_token_of_the_base_can_become_special(cli, alibaba, tmp_path):
    with editing(shutil.copytree(alibaba, tmp_path / "base") / "tokenizer.json") as document:
        document["added_tokens"][-1]["special"] = False
    folder = adapt(tmp_path / "base", ARABIC, tmp_path / "ar", "--grow", 5, "--add-special-tokens", "<|im_end|>")
    loaded = AutoTokenizer.from_pretrained(folder)
    assert added(folder) == {"<|im_end|>": SIZE + 2} and loaded.decode([SIZE + 2], skip_special_tokens=True) == ""
    assert cli("verify", folder, "--original", tmp_path / "base").status == 0


@pytest.mark.parametrize(("base", "term"), [("alibaba", "Ġthe"), ("alibaba", "þ"), ("small", "<0x41>")])
def test_a_term_that_only_spells_another_piece_is_refused(request, base, term):
    with pytest.raises(TokengraftError, match="spells another piece that way"):
        wanted_tokens(load(fetch_tokenizer(str(request.getfixturevalue(base)))), [term], [])


@pytest.mark.parametrize("text", [None, "the the the of of of"])
@pytest.mark.parametrize("room", [(), ("--grow", 1), ("--replacement-languages", "Cyrillic")])
def test_train_succeeds_when_only_tokens_are_wanted(cli, meta, small, tmp_path, text, room):
    base, data = small if room else meta, []
    if text:
        (tmp_path / "corpus.txt").write_text(text)
        data = ["--training-data", tmp_path / "corpus.txt"]
    train = ("train", "--original", base, *data, *room, "--output-prefix", tmp_path / "new")
    assert ("offers nothing new" if text else "Give --training-data") in cli(*train).err
    trained = cli(*train, "--add-special-tokens", SPECIAL, "--json").json
    merged = cli("merge", "--original", base, "--new", trained["path"], *room, "--output", tmp_path / "out", "--json")
    assert trained["pieces"] == 0 and new_ids(tmp_path / "out") == {merged.json["added_tokens"][SPECIAL]}


def test_merge_takes_them_from_the_trained_file_and_refuses_what_cannot_hold(cli, small, adding, tmp_path):
    train = ("train", "--original", small, "--training-data", ARABIC, "--output-prefix", tmp_path / "ar", *CJK)
    assert cli(*train, *adding).status == 0
    merge = ("merge", "--original", small, "--new", tmp_path / "ar.model", "--output", tmp_path / "out")
    assert "need 6 ids, but there are 2" in cli(*merge, "--grow", 2).err
    assert "cannot be special" in cli(*merge, *CJK, "--add-special-tokens", "the").err
    (tmp_path / "keep.txt").write_text(TEXTS[0])
    assert "occurs in the keep text" in cli(*merge, *CJK, "--keep-text", tmp_path / "keep.txt").err
    assert cli(*merge, *CJK, "--json").json["added_tokens"].keys() == {*TERMS, SPECIAL}


def test_the_pipeline_adds_tokens_alone_and_learns_nothing_again_for_others(prefect_server, meta, adding, tmp_path):
    def run(**options):
        options |= {"add_tokens": adding[1], "store": tmp_path / "store"}
        return TokenizerManager(meta, ARABIC, output_path=tmp_path / "out", **options).run_full_pipeline(False, False)

    report = run(evaluate=True)
    assert (list(report["added_tokens"]), report["pieces"]["new"], report["vocabulary_size"]) == (TERMS, 0, SIZE + 22)
    cached = {stage["name"]: stage["cached"] for stage in run(evaluate=True, add_special_tokens=[SPECIAL])["stages"]}
    assert cached["train"] and not cached["replace"]
