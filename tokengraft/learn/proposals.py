"""Continuing a vocabulary's merges with SentencePiece's own BPE trainer.

Each run is encoded with the vocabulary, and each token written as one character. To the trainer those are letters,
so what it learns are joins of whole tokens: with ` tok|en|iz|er` as `ABCD`, its piece `CD` is our `izer`.
"""

import numpy as np
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokengraft.learn.rules import Rules
from tokengraft.learn.runs import Runs
from tokengraft.learn.trainer import train_sentencepiece
from tokengraft.vocab.vocabulary import Ids, Vocabulary

_FIRST_LETTER = 0x10000  # no character from here on means anything to the trainer


def _refused_joins(vocabulary: Vocabulary, ids: Ids, joinable: np.ndarray, rules: Rules) -> Ids:
    """The positions whose token may not join the one before it."""
    size, pieces = len(vocabulary.pieces), vocabulary.pieces
    at = np.flatnonzero(joinable)
    pairs, which = np.unique(ids[at - 1] * size + ids[at], return_inverse=True)
    refused = [not rules.allows(pieces[pair // size] + pieces[pair % size]) for pair in pairs.tolist()]
    return at[np.array(refused, bool)[which]]


def propose(vocabulary: Vocabulary, runs: Runs, wanted: int, rules: Rules) -> list[str]:
    """Up to `wanted` joins of the vocabulary's pieces, the most frequent first. The rules may still refuse some."""
    ids, lengths = vocabulary.segment(runs.texts)
    weights = np.repeat(runs.counts, lengths)
    joinable = (ids >= 0) & (np.roll(ids, 1) >= 0)
    joinable[(np.cumsum(lengths) - lengths)[lengths > 0]] = False
    joinable[_refused_joins(vocabulary, ids, joinable, rules)] = False
    # What is left are stretches of two tokens or more.
    inside = joinable | np.roll(joinable, -1)
    if wanted < 1 or not inside.any():
        return []
    starts = np.flatnonzero(~joinable[inside])
    letters = np.insert(ids[inside] + _FIRST_LETTER, starts[1:], ord("\n")).astype("<u4")
    stretches = letters.tobytes().decode("utf-32-le").split("\n")
    model = train_sentencepiece(
        map("{}\t{}".format, stretches, weights[inside][starts].tolist()),
        input_format="tsv",
        model_type="bpe",
        vocab_size=int(np.count_nonzero(np.bincount(ids[inside]))) + wanted + 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        max_sentence_length=1 << 20,
        max_sentencepiece_length=min(512, rules.max_length * (4 if vocabulary.kind == "byte-level" else 1)),
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        split_by_number=False,
        split_by_whitespace=False,
        bos_id=-1,
        eos_id=-1,
    )
    learnt = (entry.piece for entry in ModelProto.FromString(model).pieces[1:] if len(entry.piece) > 1)
    return ["".join(vocabulary.pieces[ord(letter) - _FIRST_LETTER] for letter in piece) for piece in learnt]
