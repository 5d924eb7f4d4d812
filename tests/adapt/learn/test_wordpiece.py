"""WordPiece bases, judged with the tokenizers library."""

import pytest
from grafting import ARABIC, SAMPLES, adapt, fertility, grafted, lines_of, vocabulary_at
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from tokengraft import TokengraftError
from tokengraft.adapt.graft.promises import broken_promises
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.vocabulary import Scored

BERT, MBERT = "google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased"
# д and z can be read only inside the pieces that hold them.
PIECES = "[UNK] [unused0] [unused1] а б в ##а ##б ##в ##бд ##вz аб 中 ##中 文 ##文 α ##α αα ."


@pytest.fixture(scope="module")
def base():
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(PIECES.split())}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    return load_vocabulary({"tokenizer.json": tokenizer.to_str().encode()})


def test_placeholders_go_first_then_pieces_that_never_occur(base):
    lines = [" ".join("а" * n for n in range(2, 9))] * 3
    for count, gone in (
        (2, "[unused0] [unused1]"),
        (4, "[unused0] [unused1] ##中 ##文"),
        (9, "[unused0] [unused1] ##中 ##文 αα"),
    ):
        adapted, _ = grafted(base, lines, replacement_languages=["placeholders", "Han", "Greek"], vocab_size=count)
        assert set(base.pieces) - set(adapted.pieces) == set(gone.split())
    assert adapted.encode(["中文 a中"]) == base.encode(["中文 a中"])


def test_a_piece_that_strands_a_word_is_a_fault(base):
    faults = broken_promises(base, base.extended([Scored("вв", 0)]), [], ["Cyrillic"])
    assert faults["new pieces make words unknown"] == ["ввz"]


@settings(max_examples=25)
@given(*[st.lists(st.text("абвгдz.", min_size=1, max_size=6), min_size=1, max_size=30)] * 2, st.integers(1, 40))
def test_no_readable_word_becomes_unknown(base, words, probes, grow):
    adapted, _ = grafted(base, [" ".join([*words, "ааа аааааааааааааа"] * 3)], grow=grow, target_languages=["Cyrillic"])
    probes += [word + end for word in words for end in ("бд", "вz", "д", "z")]
    for old, new in zip(base.encode(probes), adapted.encode(probes), strict=True):
        assert new.count(0) <= old.count(0)


def test_keep_text_and_terms(base):
    keep = ["баба гав"]
    adapted, _ = grafted(base, ["баба бабав вава гав"] * 3, keep=keep, terms=["ввва"], grow=20)
    assert adapted.encode(keep) == base.encode(keep)
    assert fertility(adapted, ["вава ввва"]) == 1
    with pytest.raises(TokengraftError, match="cuts it apart"):
        grafted(base, ["вава"] * 3, terms=["в.в"], grow=20)


def test_uncased_bert_is_adapted_and_says_what_it_destroys(hub_model, tmp_path):
    lines = lines_of(ARABIC) + SAMPLES["Hindi"] * 9
    report = adapt(hub_model(BERT), lines, tmp_path, ["placeholders"])
    assert (report["model"]["type"], report["pieces"]["new"]) == ("wordpiece", 994)
    assert any("strips the vowel signs" in note for note in report["notes"])
    before, after = AutoTokenizer.from_pretrained(BERT), AutoTokenizer.from_pretrained(tmp_path)
    assert after(SAMPLES["English"]).input_ids == before(SAMPLES["English"]).input_ids
    assert len(after.tokenize(" ".join(lines))) < 0.6 * len(before.tokenize(" ".join(lines)))


def test_mbert_with_finnish(shared, hub_model):
    base, test = vocabulary_at(hub_model(MBERT)), lines_of(shared / "corpora/fi.test.txt")
    train = lines_of(shared / "corpora/fi.train.txt.gz")
    adapted, _ = grafted(base, train, replacement_languages=["Han"], vocab_size=6777)
    assert fertility(adapted, test) <= 1.995
    unknown = [sum(ids.count(base.unknown_id) for ids in one.encode(test)) for one in (base, adapted)]
    assert unknown[1] <= unknown[0]
    assert adapted.encode(SAMPLES["Chinese"]) == base.encode(SAMPLES["Chinese"])
