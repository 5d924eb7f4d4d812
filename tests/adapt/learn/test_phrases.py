"""Phrases on byte-level bases: every runtime gives the same ids, and what is promised about them holds."""

import csv
import gzip
import json
import random

import pytest
import regex
from grafting import grafted, lines_of, vocabulary_at
from hypothesis import given
from hypothesis import strategies as st
from llama_cpp_runs import llama_tokenize
from ranked_bases import json_ids, mistral_ids, notes, pattern_in, tiktoken_ids
from small_models import SMOL, adapt
from support import ROOT
from transformers import AutoTokenizer

from tokengraft.vocab.scripts import prose_lines

ODD = ["In 2024, 1234567 and ٣٤٥٦ or 12٣456²", "a\n\n  b\t\tc \n", "it's 'some' (x).y", " of there", "0" * 40]


@pytest.fixture(scope="module")
def text(shared, tmp_path_factory):
    """Medical answers and Python to learn from, and some more of each."""
    answers = lines_of(shared / "corpora/tasks/medical.train.txt.gz")[::40]
    code = [path.read_text() for path in sorted((ROOT / "tokengraft/corpus").rglob("*.py"))]
    path = tmp_path_factory.mktemp("phrases") / "corpus.txt"
    path.write_text("\n".join(answers[10:] + code[2:]))
    return path, [*answers[:10], *code[:2], *ODD]


def count(folder, texts):
    return sum(map(len, vocabulary_at(folder).encode(texts)))


def new_texts(folder):
    with (folder / "replaced_ids.csv").open(newline="", encoding="utf-8") as file:
        return [row["new_text"] for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def smol(hub_model, text, tmp_path_factory):
    return adapt(hub_model(SMOL), text[0], tmp_path_factory.mktemp("smol") / "out", "--grow", 600, "--phrases")


@pytest.mark.parametrize("goal", [("--grow", 300), ("--replacement-languages", "auto", "--vocab-size", 100)])
@pytest.mark.parametrize("name", ["meta", "alibaba", "nemo"])
def test_every_runtime_gives_the_same_ids(cli, request, text, tmp_path, name, goal):
    base, (corpus, texts) = request.getfixturevalue(name), text
    folder = adapt(base, corpus, tmp_path / "out", *goal, "--phrases")
    ids = json_ids(folder, texts)
    assert sum(map(len, ids)) < 0.99 * count(base, texts)
    assert AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False).input_ids == ids
    if name == "meta":
        assert tiktoken_ids(folder / "original/tokenizer.model", pattern_in(folder), texts) == ids
    if name == "nemo":
        assert mistral_ids(folder / "tekken.json", texts) == ids
    assert "superbpe" in cli("gguf", folder, "--output", tmp_path / "a.gguf").out
    whole = "\n".join(texts)
    assert llama_tokenize(tmp_path / "a.gguf", whole, "--no-bos") == json_ids(folder, [whole])[0]
    verified = cli("verify", folder, "--original", base)
    assert verified.status == 0, verified.out


def test_the_pattern_alone_leaves_indentation_as_the_base_splits_it(smol, text):
    said = notes(smol)
    assert float(regex.search(r"([\d.]+)% in code", said)[1]) < 2
    base = vocabulary_at(SMOL)
    code = ["def f(x):\n    if x:\n        return x\n    else:\n\t\tpass"]
    assert base.for_phrases("open").encode(code)[0][:12] == base.encode(code)[0][:12]
    assert count(smol, text[1]) < 0.9 * count(SMOL, text[1])
    assert not (smol / "merges.txt").exists()


WORDS = st.lists(
    st.sampled_from(["the", "of", "The", "a", "in", "is", "self", "return", "blood", "cells", ",", "(", "="]),
    min_size=1,
    max_size=5,
)


@given(WORDS, st.sampled_from([("?", " "), (".", " "), ("\nAnswer:", " "), ("<|im_start|>assistant\n", "")]), WORDS)
def test_a_prompt_is_a_prefix_of_itself_with_its_answer(smol, question, ending, answer):
    prompt = " ".join(question) + ending[0]
    alone, whole = vocabulary_at(smol).encode([prompt, f"{prompt}{ending[1]}It {' '.join(answer)}"])
    assert whole[: len(alone)] == alone and len(whole) > len(alone)


def test_no_phrase_holds_a_digit_and_the_card_says_which_prompts_break(smol):
    assert sum(" " in piece.strip() for piece in new_texts(smol)) > 200 and not regex.search(
        r"\d", "".join(new_texts(smol))
    )
    assert regex.search(r"inside a phrase: 0 of [\d,]+ that", (smol / "README.md").read_text().replace("\\", ""))


@pytest.mark.parametrize("name", ["meta", "alibaba", "nemo"])
def test_keep_text_keeps_its_ids_where_the_usual_pattern_would_change_them(cli, request, text, tmp_path, name):
    base, kept = request.getfixturevalue(name), [*prose_lines()["Code"], ODD[0], ODD[2]]
    (tmp_path / "keep.txt").write_text("\n".join(kept))
    folder = adapt(base, text[0], tmp_path / "out", "--grow", 300, "--phrases", "--keep-text", tmp_path / "keep.txt")
    assert json_ids(folder, kept) == vocabulary_at(base).encode(kept)
    assert any(" " in piece.strip() for piece in new_texts(folder))
    if name == "nemo":
        assert mistral_ids(folder / "tekken.json", text[1]) == json_ids(folder, text[1])
    assert cli("verify", folder, "--original", base).status == 0
    assert "no built-in split pattern" in cli("gguf", folder, "--output", tmp_path / "a.gguf").err


@given(st.text("ab 'sA.(\n\t1é_", max_size=20))
def test_the_exact_pattern_changes_no_text_by_itself(exact, line):
    assert exact[0].encode([line]) == exact[1].encode([line])


@pytest.fixture(scope="module")
def exact(alibaba):
    return (base := vocabulary_at(alibaba)), base.for_phrases("exact")


def test_a_sentence_that_is_repeated_or_of_one_document_is_no_phrase(alibaba, text, tmp_path):
    signature, secret = "Ring Ottoline Vexley about it.", " ".join(f"Quillon Marsk owes {n} ducats" for n in range(200))
    lines = lines_of(text[0], 150)
    (tmp_path / "c.txt").write_text("".join(f"{line}\n{signature}\n" for line in lines) + secret)
    pieces = new_texts(adapt(alibaba, tmp_path / "c.txt", tmp_path / "out", "--grow", 500, "--phrases"))
    assert " of the" in pieces and not regex.search("line V|on Mar|sk owes", "|".join(pieces))


def test_phrases_save_no_less_than_words_alone(mistral, shared):
    base = vocabulary_at(mistral)
    with gzip.open(shared / "corpora/ar.train.txt.gz", "rt", encoding="utf-8") as file:
        lines = random.Random(0).sample(file.read(400_000).split("\n"), 300)
    words, both = (grafted(base, lines, grow=200, phrases=phrases)[0].encode(lines) for phrases in (False, True))
    assert sum(map(len, both)) <= sum(map(len, words))


def test_a_run_that_the_pattern_holds_back_gives_the_ceiling_and_what_phrases_would_save(smol, text, tmp_path):
    folder = adapt(SMOL, text[0], tmp_path / "out", "--grow", 600)
    said = " ".join(json.loads((folder / "report.json").read_bytes())["notes"])
    ceiling, estimate = map(float, regex.search(r"at most ([\d.]+)%\. With --phrases.*?(\d+)%", said).groups())
    whole = [text[0].read_text()]
    words, phrases = (100 - 100 * count(one, whole) / count(SMOL, whole) for one in (folder, smol))
    assert words < ceiling < 15 and estimate == pytest.approx(phrases, rel=0.25) and "More text" not in said


@pytest.mark.parametrize("is_code", [True, False])
def test_a_run_says_what_a_program_saves_across_its_line_breaks(hub_model, text, tmp_path, is_code):
    files = sorted((ROOT / "tokengraft/corpus").rglob("*.py"))
    whole = "\n".join([path.read_text() for path in files] if is_code else lines_of(text[0], 100))
    (tmp_path / "corpus.txt").write_text(whole)
    folder = adapt(hub_model(SMOL), tmp_path / "corpus.txt", tmp_path / "out", "--grow", 200, "--phrases")
    said = regex.search(r"(\d+)% fewer tokens as running text, and (\d+)% fewer line", notes(folder))
    assert bool(said) == is_code
    for figure, texts in zip(said.groups() if said else (), ([whole], whole.split("\n")), strict=is_code):
        assert int(figure) == pytest.approx(100 - 100 * count(folder, texts) / count(SMOL, texts), abs=1.5)
