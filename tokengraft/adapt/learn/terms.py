"""Terms that must each become one piece (`--add-pieces`)."""

from collections.abc import Sequence

from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.errors import TokengraftError
from tokengraft.vocab.merging import with_merge_tree
from tokengraft.vocab.scripts import UNSPACED, scripts_in
from tokengraft.vocab.vocabulary import Scored, Vocabulary

_SHOWN = 3


def read_notes(option: str, terms: Sequence[str]) -> list[str]:
    """The ends of a list, where a heading, a total or a Markdown fence would stand."""
    if not terms:
        return []
    shown = [repr(term.strip()[:40]) for term in terms]
    if len(shown) > 2 * _SHOWN:
        shown[_SHOWN:-_SHOWN] = ["..."]
    return [f"Terms read for {option}: {len(terms):,} ({', '.join(shown)}). Remove any line that is not a term."]


def term_pieces(base: Vocabulary, terms: Sequence[str], constraints: PieceConstraints) -> list[str]:
    """The pieces that make each term one token: after a space, and also without one where text can start that way."""
    pieces = []
    for term in base.normalize([" ".join(term.replace("▁", " ").split()) for term in terms]):
        starts_unspaced = not base.habits.dummy_prefix or scripts_in(term) & UNSPACED
        texts = [f" {term}", term] if starts_unspaced else [f" {term}"]
        if starts_unspaced and len(base.pre_tokens(f" {term}")) != 1:  # the pre-tokenizer cuts ` _norm` after its sign
            texts = [term]
        for text in texts:
            piece = base.spell(text)
            if piece not in base.ids and (violation := constraints.violation(piece)):
                raise TokengraftError(
                    f"The term {term!r} cannot become a piece: {violation}. Give it to --add-tokens instead, "
                    "or remove it if it is a heading, a total or a Markdown fence."
                )
            pieces.append(piece)
    return list(dict.fromkeys(pieces))


def put_terms_first(base: Vocabulary, pieces: list[Scored], terms: list[str], slots: int) -> tuple[list[Scored], int]:
    """The pieces that fit, led by those that the terms need, and the number of those."""
    if not terms:
        return pieces[:slots], 0
    extended, scores = base.extended(pieces), dict(pieces)
    for term in terms:
        if term not in extended.ids or extended.segment([term])[0].tolist() != [extended.ids[term]]:
            raise TokengraftError(
                f"The term {base.text(term).strip()!r} cannot become a piece: the keep text or the base's own rules "
                "leave no way to produce it. Remove it from the list."
            )
    leading = [piece for piece in with_merge_tree(terms, extended.merge_tree(terms)) if piece in scores]
    if len(leading) > slots:
        raise TokengraftError(
            f"The added terms need {len(leading):,} ids with their parts, but there are {slots:,}. "
            "Shorten the list, or make room with --vocab-size, --replacement-languages or --grow."
        )
    return [Scored(piece, scores[piece]) for piece in dict.fromkeys([*leading, *scores])][:slots], len(leading)
