"""Split patterns that cut words at their marks: joining the marks, or else measuring what the cuts cost."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tokengraft.adapt.learn.pre_tokens import spaced_words
from tokengraft.corpus.count.prepare import Corpus
from tokengraft.errors import TokengraftError
from tokengraft.vocab.patterns import marks_of
from tokengraft.vocab.scripts import matcher
from tokengraft.vocab.vocabulary import Scored, Vocabulary

_SAMPLE = 60_000  # characters of distinct words
_WORTH_JOINING = 0.9  # the floor with the marks joined, as a share of the floor without
_NEAR_THE_FLOOR = 1.5


def joined_base(base: Vocabulary, targets: Sequence[str], keep: Sequence[str]) -> tuple[Vocabulary, list[str]]:
    """The base with the targets' marks joined, or itself with a note that says why."""
    joined = base.with_marks_joined(targets)
    if joined is base:
        return base, [f"--join-marks changed nothing: this base does not cut {' or '.join(targets)} words at marks."]
    if keep:
        changed = [
            line for line, old, new in zip(keep, base.encode(keep), joined.encode(keep), strict=True) if old != new
        ]
        if changed:
            raise TokengraftError(
                f"--join-marks would change the ids of {len(changed):,} lines of the keep text, such as "
                f"{changed[0][:40]!r}. Leave out those lines, or --join-marks."
            )
    # A piece such as a vowel sign with a comma lay inside one pre-token before.
    cut, was_cut = joined.shape(targets, False).violation, base.shape(targets, False).violation
    pieces = (base.pieces[i] for i in base.confined_ids(matcher(extended=targets)) if base.ordinary[i])
    if lost := [base.text(piece) for piece in pieces if cut(piece) and not was_cut(piece)]:
        return joined, [
            f"With the marks joined, {len(lost):,} of the base's pieces that hold a mark and a sign, such as "
            f"{lost[0]!r}, no longer occur. They keep their ids."
        ]
    return joined, []


def floor_of(
    base: Vocabulary, pieces: list[Scored], corpus: Corpus, targets: Sequence[str]
) -> tuple[float | None, list[str]]:
    """The pre-tokens a word, with a note, if cuts at marks are what keeps the pieces from doing better."""
    scripts = base.cutting_at_marks(targets)
    marks = {mark for script in scripts for mark in "".join(marks_of(script))}
    if sum(corpus.characters.get(mark, 0) for mark in marks) < corpus.summary.words * (1 - _WORTH_JOINING):
        return None, []
    words = spaced_words(corpus, _SAMPLE)
    texts = base.normalize(words.texts)

    def per_word(parts: Sequence[Sequence[object]]) -> float:
        return float(np.fromiter(map(len, parts), np.int64) @ words.counts) / max(1, corpus.summary.words)

    floor = per_word(list(map(base.pre_tokens, texts)))
    with suppress(TokengraftError):  # an option that this base refuses is no advice
        lower = per_word(list(map(base.with_marks_joined(targets).pre_tokens, texts)))
        if lower < floor * _WORTH_JOINING:
            reached = per_word(base.sufficient_for(texts).extended(pieces).encode(texts))
            if reached < floor * _NEAR_THE_FLOOR:
                return floor, [
                    f"The base's split pattern cuts {' and '.join(scripts)} words at their marks, so no vocabulary can "
                    f"bring this corpus below {floor:.2f} tokens a word. It is now at {reached:.2f}. "
                    f"--join-marks changes the pattern, and lowers that floor to {lower:.2f}."
                ]
    return None, []
