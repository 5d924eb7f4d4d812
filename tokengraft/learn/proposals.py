"""Continuing a vocabulary's merges with SentencePiece's own BPE trainer.

Each run is encoded with the vocabulary, and each token written as one character. To the trainer those are letters,
so what it learns are joins of whole tokens: with ` tok|en|iz|er` as `ABCD`, its piece `CD` is our `izer`.
"""

from collections.abc import Callable

import numpy as np
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokengraft.learn.rules import Rules
from tokengraft.learn.runs import Runs
from tokengraft.learn.trainer import train_sentencepiece
from tokengraft.vocab.vocabulary import Ids, Vocabulary

_FIRST_LETTER = 0x10000  # no character from here on means anything to the trainer


def as_letter(i: int) -> str:
    return chr(_FIRST_LETTER + i)


def stretches(
    ids: Ids, lengths: Ids, counts: Ids, may_join: Callable[[int, int], bool], most_pairs: int | None = None
) -> dict[str, int]:
    """Encoded runs as letters, cut between tokens that may not join, with their counts. Lone tokens are left out.

    Only the `most_pairs` commonest pairs may join, since no piece is commoner than the rarest pair in it.
    """
    counts = np.repeat(counts, lengths)
    joinable = (ids >= 0) & (np.roll(ids, 1) >= 0)
    joinable[(np.cumsum(lengths) - lengths)[lengths > 0]] = False
    at = np.flatnonzero(joinable)
    pairs, which = np.unique(ids[at - 1] << 32 | ids[at], return_inverse=True)
    common = np.argsort(-np.bincount(which, counts[at]), kind="stable")[:most_pairs]
    allowed = np.zeros(len(pairs), bool)
    allowed[common] = [may_join(pair >> 32, pair & 0xFFFFFFFF) for pair in pairs[common].tolist()]
    joinable[at] = allowed[which]
    inside = joinable | np.roll(joinable, -1)
    starts = np.flatnonzero(~joinable[inside])
    letters = np.insert(ids[inside] + _FIRST_LETTER, starts[1:], ord("\n")).astype("<u4")
    totals: dict[str, int] = {}
    weights = counts[inside][starts].tolist()
    for stretch, weight in zip(letters.tobytes().decode("utf-32-le").split("\n"), weights, strict=False):
        totals[stretch] = totals.get(stretch, 0) + weight
    return totals


def propose(vocabulary: Vocabulary, runs: Runs, wanted: int, rules: Rules) -> list[str]:
    """Up to `wanted` joins of the vocabulary's pieces, the most frequent first. The rules may still refuse some."""
    pieces, encoded = vocabulary.pieces, vocabulary.segment(runs.texts)
    words = stretches(*encoded, runs.counts, lambda a, b: rules.allows(pieces[a] + pieces[b]), 10 * wanted + 20_000)
    if wanted < 1 or not words:
        return []
    model = train_sentencepiece(
        map("{}\t{}".format, words, words.values()),
        input_format="tsv",
        model_type="bpe",
        vocab_size=len(set("".join(words))) + wanted + 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        max_sentence_length=1 << 20,
        max_sentencepiece_length=min(512, rules.max_length * len(vocabulary.spell("\U00010000"))),
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        split_by_number=False,
        split_by_whitespace=False,
        bos_id=-1,
        eos_id=-1,
    )
    learnt = (entry.piece for entry in ModelProto.FromString(model).pieces[1:] if len(entry.piece) > 1)
    return ["".join(pieces[ord(letter) - _FIRST_LETTER] for letter in piece) for piece in learnt]
