"""Placing pieces where an id is also a merge rank."""

import inspect
import json
import random
from collections import Counter
from itertools import accumulate
from unittest.mock import patch

import pytest
import tiktoken
from grafting import MEDICAL, SAMPLES, corpus_of, fertility, grafted, lines_of, vocabulary_at
from hypothesis import given
from hypothesis import strategies as st
from ranked_bases import small_qwen
from real_bases import QWEN_PATTERN

from tokengraft.adapt.graft.placing import place
from tokengraft.adapt.learn.learning import learn
from tokengraft.adapt.learn.overlaps import find_overlaps
from tokengraft.adapt.learn.pre_tokens import WEIGHT, PreTokenCounts
from tokengraft.adapt.learn.trained import base_for
from tokengraft.settings import Goal
from tokengraft.vocab.tokenizer_json import piece_bytes

LINES = MEDICAL * 3 + inspect.getsource(json.decoder).splitlines()
# The rarer Latin pieces make way for others, which then merge before thousands that stay.
LATIN = {"replacement_languages": ["Latin"], "vocab_size": 300}


@pytest.fixture(scope="module")
def base(qwen_ranks, tmp_path_factory):
    """Qwen's first 12,000 pieces, with their rank file."""
    return vocabulary_at(small_qwen(qwen_ranks, tmp_path_factory.mktemp("ranked"), 12_000))


@pytest.fixture(scope="module")
def ranked_llama3(llama3_ranks):
    return vocabulary_at(llama3_ranks)


def adapted_to(base, lines, keep=(), previous=None):
    return grafted(base, lines, keep, previous=previous, **LATIN)[0]


def new_ids(base, adapted):
    return {piece: i for piece, i in adapted.ids.items() if piece not in base.ids}


@pytest.mark.parametrize(("seed", "kept"), [(0, len(SAMPLES["English"])), (0, 8), (1, 8), (2, 8)])
def test_tiktoken_agrees_and_the_promises_hold(base, seed, kept):
    keep = random.Random(seed).sample(SAMPLES["English"], kept)
    adapted = adapted_to(base, LINES + SAMPLES["German"] * seed, keep)
    assert base.ranks_by_id and len(new_ids(base, adapted)) > 250
    ranks = {piece_bytes(piece): i for i, piece in enumerate(adapted.pieces) if adapted.ordinary[i]}
    theirs = tiktoken.Encoding("adapted", pat_str=QWEN_PATTERN, mergeable_ranks=ranks, special_tokens={})
    probes = [*LINES, *SAMPLES["German"], *SAMPLES["Code"], *adapted.texts[256:12_000]]
    assert list(map(theirs.encode_ordinary, probes)) == adapted.encode(probes)
    assert list(map(theirs.encode_ordinary, keep)) == base.encode(keep)
    assert adapted.unreachable(ranks.values()) == set()
    assert fertility(adapted, MEDICAL) < 0.7 * fertility(base, MEDICAL)


def test_retraining_keeps_the_ids_of_the_pieces_that_stay(base):
    first = adapted_to(base, LINES)
    assert adapted_to(base, LINES, previous=first).pieces == first.pieces
    before, after = new_ids(base, first), new_ids(base, adapted_to(base, LINES + SAMPLES["German"], previous=first))
    # The German text takes a few ids back for the base's own pieces.
    staying = [piece for piece, i in before.items() if piece in after and i in after.values()]
    assert 100 < len(staying) < len(after)
    assert {piece: after[piece] for piece in staying} == {piece: before[piece] for piece in staying}


@pytest.mark.parametrize(("size", "most"), [(2000, 1.001), (None, 1.005)])
def test_a_script_that_llama_3_reads_as_bytes_loses_little(ranked_llama3, shared, size, most):
    """In the lowest ids a Khmer letter would break up tokens of bytes. In the later ones no piece need move."""
    lines = lines_of(shared / "corpora/small/km.train.txt")
    goal = Goal(replacement_languages=["CJK_merged"], vocab_size=size, join_marks=True)
    learnt = learn(ranked_llama3, corpus_of(lines[:-250]), goal)
    base = base_for(ranked_llama3, learnt.metadata)
    changes, _ = place(base, learnt)
    merged_last = fertility(base.extended(learnt.pieces[: len(changes)]), lines[-250:])
    assert fertility(base.edited(changes), lines[-250:]) < most * merged_last


def test_llama_3s_own_thai_pieces_are_hardly_disturbed(ranked_llama3, shared):
    """Its Han ids lie among and before its Thai ones. Filled in the order of learning, they cost far more."""
    base, lines = ranked_llama3, lines_of(shared / "corpora/th.train.txt.gz", 3000)
    goal, train, test = Goal(replacement_languages=["CJK_merged"], vocab_size=4990), lines[:-300], lines[-300:]
    learnt = learn(base, corpus_of(train), goal)
    merged_last, first = fertility(base.extended(learnt.pieces[:4990]), test), base.edited(place(base, learnt)[0])
    assert fertility(first, test) < 1.002 * merged_last
    again = place(base, learn(base, corpus_of(lines), goal), previous=first)[0]
    assert len(again) == 4990 and [piece for i, (piece, _) in again.items() if first.ids.get(piece, i) != i] == []
    learnt.metadata.overlaps = None  # as for a model that was trained elsewhere
    assert fertility(base.edited(place(base, learnt)[0]), test) < 1.005 * merged_last


@given(
    counts=st.dictionaries(st.text("einrst", min_size=1, max_size=12), st.integers(1, 9), min_size=1, max_size=8),
    pieces=st.sets(st.text("einrst", min_size=2, max_size=3), min_size=1, max_size=20),
    at_once=st.integers(1, 100),
)
def test_an_overlap_is_a_place_where_a_piece_starts_or_ends_inside_a_token(base, counts, pieces, at_once):
    expected = Counter()
    for word, count in counts.items():
        cuts = {0, *accumulate(len(token.value) for token in base.tokenizer.model.tokenize(word))}
        for piece in pieces:
            starts = (at for at in range(len(word)) if word.startswith(piece, at))
            expected[piece] += count * sum(not cuts >= {at, at + len(piece)} for at in starts)
    runs = PreTokenCounts.of({word: count * WEIGHT for word, count in counts.items()})
    with patch("tokengraft.adapt.learn.overlaps._PLACES", at_once):
        assert find_overlaps(base, sorted(pieces), runs, base.ids).counts == +expected
