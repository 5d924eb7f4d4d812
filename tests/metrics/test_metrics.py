import gzip
import subprocess
import sys
from itertools import combinations, count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor
from support import EXAMPLES
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tokengraft.errors import TokengraftError
from tokengraft.metrics import tokens as metrics
from tokengraft.metrics.tokens import (
    PART_CHARACTERS,
    compare,
    cut_sentences,
    direction,
    fair_part,
    fertility_misleads,
    measure,
    measure_all,
    segments,
)
from tokengraft.report.tables import side_by_side
from tokengraft.storage.locations import filesystem
from tokengraft.vocab.load import encoder_in

ARABIC = EXAMPLES / "arabic.txt"


def as_files(model, pre_tokenizer, normalizer=None):
    built = Tokenizer(model)
    built.pre_tokenizer, built.normalizer = pre_tokenizer, normalizer
    built.enable_truncation(2)
    built.enable_padding(length=20)
    return {"tokenizer.json": built.to_str().encode()}


WORDPIECE = as_files(
    models.WordPiece({"[UNK]": 0, "play": 1, "##ing": 2}, unk_token="[UNK]"),
    pre_tokenizers.WhitespaceSplit(),
    normalizers.BertNormalizer(),
)
BYTES = as_files(
    models.BPE({c: i for i, c in enumerate([*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ã©"])}, [("Ã", "©")]),
    pre_tokenizers.ByteLevel(add_prefix_space=False),
)
UNIGRAM = as_files(models.Unigram([("a", -1), ("<unk>", 0)], 1), pre_tokenizers.WhitespaceSplit())


@pytest.fixture(scope="module")
def files(mistral):
    return {"tokenizer.model": mistral.read_bytes()}


@pytest.fixture(scope="module")
def encoders(files):
    return [encoder_in(one) for one in (files, WORDPIECE, BYTES, UNIGRAM)]


def test_a_case_worked_by_hand(files):
    # ▁the ▁cat, then ▁ and the three bytes of an Ethiopic letter.
    assert measure(files, ["the cat", "", "  ", "ሰ"]).model_dump() == {
        "fertility": 2.0,
        "characters_per_token": 8 / 6,
        "unknown_rate": 0.0,
        "byte_fallback_rate": 0.5,
        "tokens": 6,
        "words": 3,
        "characters": 8,
        "lines": 2,
        "unknown_character_rate": 0.0,
    }


def test_unknown_text_is_counted_in_characters():
    assert measure(WORDPIECE, ["playing chess", "play"]).unknown_character_rate == 5 / 16
    assert measure(UNIGRAM, ["aa bbb a"]).unknown_character_rate == 3 / 6


def test_less_unknown_text_wins_and_then_fewer_tokens():
    def tokenizer(*pieces):
        model = models.Unigram([("<unk>", 0), *((piece, -1) for piece in pieces)], 0)
        return as_files(model, pre_tokenizers.WhitespaceSplit())

    # Reading `a` alone makes more unknown tokens, and more tokens, of less unknown text.
    none, some, letters, word = (measure(tokenizer(*p), ["bab"]) for p in ("x", "a", "ab", ["a", "b", "bab"]))
    assert none.unknown_rate * none.tokens < some.unknown_rate * some.tokens
    for better, worse in combinations([word, letters, some, none], 2):
        assert compare(worse, better).worse and not compare(better, worse).worse
    assert compare(some, none) == (False, True, "unknown text 100.00% -> 66.67%")
    assert compare(word, letters) == (False, False, "fertility 3.0000 -> 1.0000")
    assert not compare(word, word).worse
    stray = word.model_copy(update={"unknown_character_rate": 0.00005})
    assert not compare(stray, letters).worse and not fertility_misleads(stray, letters)
    assert fertility_misleads(letters, word.model_copy(update={"unknown_character_rate": 0.002}))


def test_lines_are_compared_with_the_first_tokenizers():
    other = as_files(models.Unigram([("a", -1), ("<unk>", 0), ("aa", -1)], 1), pre_tokenizers.WhitespaceSplit())
    found = measure_all([encoder_in(one) for one in (UNIGRAM, other, UNIGRAM)], ["a a", "aa", "a", "a aaa"])
    assert [one.lines_changed for one in found] == [None, 2, 0]
    header, rows = side_by_side("xyz", found)
    assert [row[header.index("Lines changed")] for row in rows] == ["", "50.0% of 4", "0% of 4"]


def test_a_builds_sentences_come_from_the_start_of_an_endless_text():
    lines = (f"playing number {n} of a text that never ends" for n in count())
    found = cut_sentences(encoder_in(WORDPIECE), lines)
    assert len(found) == 5 and {tuple(one.text for one in sample.after[:2]) for sample in found} == {("play", "ing")}


@pytest.mark.parametrize(
    ("given_files", "line", "tokens", "unknown", "as_bytes"),
    [(WORDPIECE, "playing chess play", 4, 1, 0), (BYTES, "aé ሰ", 6, 0, 3), (UNIGRAM, "aa b", 3, 1, 0)],
    ids=["wordpiece", "byte-level", "unigram"],
)
def test_any_tokenizer_json_is_measured_without_its_truncation_and_padding(
    given_files, line, tokens, unknown, as_bytes
):
    found = measure(given_files, [line])
    assert (found.tokens, found.unknown_rate, found.byte_fallback_rate) == (tokens, unknown / tokens, as_bytes / tokens)


def test_batches_do_not_change_the_result(files, monkeypatch):
    lines = ARABIC.read_text().splitlines()
    whole = measure(files, lines)
    monkeypatch.setattr(metrics, "_BATCH_CHARACTERS", 300)
    stream = iter(lines)
    assert len(next(metrics.batches(stream))) < 10 < len(list(stream))
    assert measure(files, iter(lines)) == whole


def test_text_that_gives_no_token_is_refused():
    with pytest.raises(TokengraftError, match="gives no tokens"):
        measure(WORDPIECE, ["\x00\u200b"])


@given(st.text(st.sampled_from("ab play ሰé😀\t\u200cبَ中\x00▁") | st.characters(codec="utf-8"), min_size=1))
def test_segments_keep_every_character_and_token(encoders, line):
    for encoder in encoders:
        cut = [one.model_dump() for one in segments(encoder, line)]
        assert "".join(one["text"] for one in cut) == line
        assert sum(one["tokens"] for one in cut) == len(encoder.encode([line])[0])


def test_the_bytes_of_one_character_are_one_segment(encoders):
    for encoder in encoders[0], encoders[2]:
        assert [(one.text, one.tokens, one.kind) for one in segments(encoder, "aሰ")] == [
            ("a", 1, "piece"),
            ("ሰ", 3, "bytes"),
        ]


def test_direction_follows_most_letters_not_the_first():
    assert (direction("BBC تقع المدينة القديمة"), direction("قال: this is English")) == ("rtl", "ltr")


def test_the_part_is_bounded_and_spread_over_the_text():
    lines = [f"line {n:06} " * 5 for n in range(20_000)]
    part = fair_part([*lines, "x" * 10**6])
    assert 0.95 * PART_CHARACTERS < sum(map(len, part)) <= PART_CHARACTERS
    assert 0.4 < sum(line > lines[10_000] for line in part) / len(part) < 0.6
    assert fair_part(lines[::-1]) == fair_part(lines)


def test_evaluate_compares_every_tokenizer_on_every_text(cli, mistral, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(BYTES["tokenizer.json"])
    english = tmp_path / "english.txt.gz"
    english.write_bytes(gzip.compress(b"the cat\n"))
    arguments = ["--tokenizer", mistral, "--tokenizer", tmp_path, "--test-text", ARABIC, english]
    printed = cli("evaluate", *arguments, "--json").json
    text = ARABIC.read_text()
    expected = sum(map(len, SentencePieceProcessor(str(mistral)).encode(text.splitlines()))) / len(text.split())
    assert printed["fertility"] == expected == printed["results"][0]["fertility"]
    assert [(one["tokenizer"], one["text"], one["tokens"]) for one in printed["results"][2:]] == [
        (str(mistral), str(english), 2),
        (str(tmp_path), str(english), 7),
    ]
    assert cli("evaluate", *arguments).out.rstrip().endswith("7 (+250.0%)  100.0% of 1")


def test_evaluate_measures_the_file_that_is_named(cli, files, tmp_path):
    for name, content in {**files, **WORDPIECE, "text.txt": b"playing"}.items():
        (tmp_path / name).write_bytes(content)
    named = [tmp_path, tmp_path / "tokenizer.model", tmp_path / "tokenizer.json"]
    printed = cli("evaluate", "--tokenizer", *named, "--test-text", tmp_path / "text.txt", "--json").json
    assert [one["tokens"] for one in printed["results"]] == [1, 1, 2]


def test_evaluate_reads_from_s3(cli, files, s3):
    fs, root = filesystem(s3)
    fs.pipe({f"{root}/base/tokenizer.model": files["tokenizer.model"], f"{root}/text.txt": b"the cat"})
    assert cli("evaluate", "--tokenizer", f"{s3}/base", "--test-text", f"{s3}/text.txt", "--json").json["tokens"] == 2


def test_evaluate_agrees_with_the_published_figure(cli, mistral, shared):
    printed = cli("evaluate", "--tokenizer", mistral, "--test-text", shared / "corpora/fi.test.txt", "--json").json
    assert round(printed["fertility"], 3) == 3.707


def test_evaluate_names_what_is_wrong(cli, mistral, tmp_path):
    for name in "bad.model", "bad.json":
        (tmp_path / name).write_text("{}")
        outcome = cli("evaluate", "--tokenizer", mistral, tmp_path / name, "--test-text", ARABIC)
        assert (outcome.status, outcome.out) == (1, "")
        assert name in outcome.err and "damaged" in outcome.err
    (tmp_path / "blank.txt").write_text("\n \n")
    for name in "blank.txt", "absent.txt":
        outcome = cli("evaluate", "--tokenizer", mistral, "--test-text", ARABIC, tmp_path / name)
        assert (outcome.status, outcome.out) == (1, "")
        assert name in outcome.err


def test_neither_command_imports_prefect(mistral):
    script = f"""
import sys
from tokengraft.cli import main
status = main(["analyze", {str(mistral)!r}])
status += main(["evaluate", "--tokenizer", {str(mistral)!r}, "--test-text", {str(ARABIC)!r}])
sys.exit(status or "prefect" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
