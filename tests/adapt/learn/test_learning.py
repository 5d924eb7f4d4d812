"""Learning and replacing, on the faults that other tools have."""

import numpy as np
import pytest
import regex
from grafting import (
    AMHARIC,
    ARABIC,
    MEDICAL,
    SAMPLES,
    adapt,
    judge,
    lines_of,
    new_pieces,
    old_pieces,
    processor,
    proto,
    tokens,
)
from sentencepiece import SentencePieceProcessor


@pytest.fixture(scope="module")
def arabic(mistral, tmp_path_factory):
    output = tmp_path_factory.mktemp("arabic")
    adapt(mistral, ARABIC, output)
    return output


def test_worked_example(mistral, tmp_path):
    """Mistral spells كتب as ▁ ك ت ب. Three joins make it one token, and each takes the id of a Han piece."""
    assert processor(mistral).encode("كتب", out_type=str) == ["▁", "ك", "ت", "ب"]
    report = adapt(mistral, ["كتب كتب كتب"], tmp_path)
    new = new_pieces(mistral, tmp_path)
    assert len(new) == 3
    assert processor(tmp_path).encode("كتب", out_type=str) == ["▁كتب"]
    assert all(regex.fullmatch(r"\p{Han}", piece) for piece in old_pieces(mistral, tmp_path))
    assert any("The corpus ran out: it offers only 3 new pieces for 1,459 slots" in note for note in report["notes"])


def test_every_new_piece_is_produced_from_its_own_text(mistral, arabic):
    model = proto(arabic)
    model.normalizer_spec.add_dummy_prefix = False
    bare = SentencePieceProcessor.from_proto(model.SerializeToString())
    new = new_pieces(mistral, arabic)
    assert len(new) > 1000
    assert [bare.encode(entry.piece.replace("▁", " ")) for entry in new.values()] == [[i] for i in new]


def test_scores_are_distinct_in_id_order_and_below_the_base(mistral, arabic):
    scores = np.array([entry.score for entry in new_pieces(mistral, arabic).values()], np.float32)
    assert (np.diff(scores) < 0).all()
    assert -1e6 < scores.min() < scores.max() < min(p.score for p in proto(mistral).pieces if p.score > -1e9)


def test_other_scripts_keep_their_ids(mistral, arabic):
    for language in ("English", "Code", "Russian", "Greek", "Korean", "Hindi"):
        assert processor(arabic).encode(SAMPLES[language]) == processor(mistral).encode(SAMPLES[language])


def test_the_replaced_script_stays_readable(arabic):
    model = processor(arabic)
    assert model.decode(model.encode(SAMPLES["Chinese"])) == SAMPLES["Chinese"]


def test_the_same_inputs_give_the_same_bytes(mistral, arabic, tmp_path):
    adapt(mistral, reversed(lines_of(ARABIC)), tmp_path)
    for name in ("tokenizer.model", "tokenizer.json"):
        assert (tmp_path / name).read_bytes() == (arabic / name).read_bytes()


def test_an_adapted_tokenizer_can_be_adapted_again(arabic, tmp_path):
    adapt(arabic, [*lines_of(ARABIC), *SAMPLES["Arabic"] * 3], tmp_path, ["Cyrillic"])
    pieces = [entry.piece for entry in proto(tmp_path).pieces]
    assert len(set(pieces)) == len(pieces) == 32000
    assert tokens(tmp_path, SAMPLES["Arabic"]) < tokens(arabic, SAMPLES["Arabic"])


def test_vocab_size_caps_the_pieces_and_says_when_slots_run_out(mistral, tmp_path):
    assert adapt(mistral, ARABIC, tmp_path, vocab_size=100)["pieces"]["new"] == 100
    assert len(new_pieces(mistral, tmp_path)) == 100
    notes = adapt(mistral, ARABIC, tmp_path, ["Greek_merged"], vocab_size=32000)["notes"]
    assert any("The slots ran out" in note and "32,000" in note for note in notes)


def test_digits_and_punctuation_stay_apart(mistral, tmp_path):
    adapt(mistral, ["عام 2024، عام ٢٠٢٤، (عام) عام2 عامx"] * 50, tmp_path)
    pieces = [entry.piece for entry in new_pieces(mistral, tmp_path).values()]
    assert "▁عام" in pieces
    assert not [piece for piece in pieces if regex.search(r"\d.|.\d|\p{L}[،()x]|[(]", piece)]


def test_direction_marks_take_no_slot_and_joiners_stay_inside_pieces(mistral, tmp_path):
    adapt(mistral, ["\u200fمی\u200cخواهم\u200e کتاب\u200cها"] * 20, tmp_path)
    pieces = [entry.piece for entry in new_pieces(mistral, tmp_path).values()]
    assert "▁کتاب\u200cها" in pieces
    assert not any("\u200e" in piece or "\u200f" in piece for piece in pieces)


def test_a_normalizer_that_destroys_joiners_is_named(hub_model, tmp_path):
    report = adapt(hub_model("google-t5/t5-small"), ["می\u200cخواهم کتاب\u200cها"] * 20, tmp_path, (), grow=50)
    assert any("ZWNJ, which the base's normalizer destroys" in note for note in report["notes"])


def test_a_script_that_the_base_lacks(mistral, tmp_path):
    adapt(mistral, AMHARIC * 3, tmp_path)
    model = processor(tmp_path)
    assert not any(model.is_byte(i) for ids in model.encode(AMHARIC) for i in ids)
    assert model.decode(model.encode(AMHARIC)) == AMHARIC
    assert all(len(model.encode(letter)) <= 2 for letter in set("".join(AMHARIC)))
    assert tokens(tmp_path, AMHARIC) < tokens(mistral, AMHARIC) / 4


def test_a_domain_in_the_bases_own_language(mistral, tmp_path):
    report = adapt(mistral, MEDICAL * 3, tmp_path)
    assert processor(tmp_path).encode("cholecystectomy", out_type=str) == ["▁cholecystectomy"]
    assert any("English too" in note and "--keep-text" in note for note in report["notes"])
    for line in SAMPLES["English"] + SAMPLES["German"] + SAMPLES["Code"]:
        assert tokens(tmp_path, [line]) <= tokens(mistral, [line])


@pytest.mark.parametrize("name", ["mistral", "llm-jp"])
def test_japanese_keeps_its_kanji_and_takes_the_other_han_ids(shared, mistral, tmp_path, name):
    base = mistral if name == "mistral" else shared / "bases/llm-jp.model"
    lines = lines_of(shared / "corpora/keep/ja.txt")
    (tmp_path / "test.txt").write_text("\n".join(lines[1600:]))
    report = adapt(base, lines[:1600], tmp_path / "out", vocab_size=1000)
    assert report["target_languages"] == ["Han", "Hiragana", "Katakana"]
    verdict = judge(shared, base, tmp_path / "out", report["target_languages"], tmp_path / "test.txt")
    assert verdict["fertility"] < verdict["base_fertility"] * (0.85 if name == "mistral" else 1)
    used = {i for ids in processor(base).encode(lines[:1600]) for i in ids}
    assert name != "mistral" or used.isdisjoint(new_pieces(base, tmp_path / "out"))


def test_naming_the_targets_own_script_relearns_it(shared, mistral, tmp_path):
    lines = lines_of(shared / "corpora/keep/ru.txt")[:300]
    (tmp_path / "test.txt").write_text("\n".join(lines))
    report = adapt(mistral, lines, tmp_path / "out", ["Cyrillic"])
    verdict = judge(shared, mistral, tmp_path / "out", ["Cyrillic"], tmp_path / "test.txt", ["Cyrillic"])
    assert report["pieces"]["new"] > 100
    assert verdict["fertility"] < verdict["base_fertility"] * 0.95


def test_two_scripts_share_the_slots_by_gain(shared, mistral, tmp_path):
    arabic, greek = lines_of(shared / "corpora/ar.train.txt.gz", 600), lines_of(shared / "corpora/keep/el.txt")
    shares = []
    for amount in (150, 1500):
        assert adapt(mistral, arabic + greek[:amount], tmp_path)["target_languages"] == ["Arabic", "Greek"]
        new = new_pieces(mistral, tmp_path).values()
        shares.append(sum(bool(regex.search(r"\p{Greek}", entry.piece)) for entry in new) / len(new))
    assert 0 < shares[0] < 0.5 < shares[1] < 1
