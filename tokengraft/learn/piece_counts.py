"""How often each new piece is a token of the corpus. A row that is seldom seen is never trained."""

from collections.abc import Collection, Mapping

import numpy as np

from tokengraft.learn.greedy import Encoded
from tokengraft.learn.runs import WEIGHT, Runs
from tokengraft.learn.trials import Trials, as_letter, as_words
from tokengraft.vocab.merging import with_ingredients
from tokengraft.vocab.vocabulary import Scored, Vocabulary

RARE_BELOW = 10
Parts = Mapping[str, tuple[str, ...]]


def _usage_of_joins(base: Vocabulary, pieces: list[Scored], runs: Runs) -> list[int]:
    """Applies only the new merges to the base's tokens, which saves loading and running a large vocabulary again."""
    ids, lengths = base.segment([piece for piece, _ in pieces])
    spelled = ["".join(map(as_letter, row.tolist())) for row in np.split(ids, np.cumsum(lengths)[:-1])]
    words = as_words(Encoded.of(base, runs), spelled, len(runs.segmented(base)[0]))
    usage = Trials(words, {text: score for text, (_, score) in zip(spelled, pieces, strict=True)}).usage()
    return [usage[text] for text in spelled]


def count_pieces(base: Vocabulary, pieces: list[Scored], runs: Runs, scale: float = 1) -> dict[str, int]:
    if base.joins_tokens_only:
        usage = _usage_of_joins(base, pieces, runs)
    else:
        usage = runs.usage(base.extended(pieces))[len(base.pieces) :].tolist()
    return {piece: round(count * scale / WEIGHT) for (piece, _), count in zip(pieces, usage, strict=True)}


def counts_of(kept: Collection[str], counts: Mapping[str, int], parts: Parts) -> dict[str, int]:
    """The counts with only these pieces. The uses of any other go to what it is built from."""
    totals = dict(counts)
    for piece in reversed(list(with_ingredients(counts, parts))):
        if piece in counts and piece not in kept:
            for part in filter(totals.__contains__, parts.get(piece, ())):
                totals[part] += totals[piece]
    return {piece: count for piece, count in totals.items() if piece in kept}


def frequent_pieces(counts: Mapping[str, int], parts: Parts, least: int, required: Collection[str]) -> set[str]:
    """The pieces that occur at least so often once the others are gone, the required ones, and the parts of both."""
    totals, kept = dict(counts), set(required)
    for piece in filter(counts.__contains__, reversed(list(with_ingredients(counts, parts)))):
        own = list(filter(counts.__contains__, parts.get(piece, ())))
        if piece in kept or totals[piece] >= least:
            kept.update([piece, *own])
        else:
            for part in own:
                totals[part] += totals[piece]
    return kept


def rare_notes(counts: Mapping[str, int], least: int | None) -> list[str]:
    if not (rare := sum(count < (least or RARE_BELOW) for count in counts.values())):
        return []
    found = f"{rare:,} of the {len(counts):,} new pieces occur under {least or RARE_BELOW:,} times in the corpus"
    if least:
        return [f"{found}. They stay because commoner pieces are built from them, or they are added terms."]
    return [f"{found}, so their rows will hardly train on it. --min-piece-count leaves out those that no other needs."]
