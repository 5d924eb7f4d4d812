"""Added tokens: texts that the tokenizer finds whole wherever they stand, before any piece is tried.

They take their ids first, and the learnt pieces are then placed in the base that has them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tokengraft.errors import TokengraftError
from tokengraft.graft.promises import PROMISES, promises_kept
from tokengraft.graft.replace import Replacement, replace
from tokengraft.learn.learnt import Learnt, Metadata
from tokengraft.settings import Goal
from tokengraft.vocab.configs import Added
from tokengraft.vocab.load import Tokens
from tokengraft.vocab.merging import with_ingredients
from tokengraft.vocab.slots import Slots
from tokengraft.vocab.vocabulary import Vocabulary


@dataclass
class Wanted:
    """The tokens to add, each with whether it is special, and those that the base has as one token already."""

    new: dict[str, bool]
    known: list[str]


def wanted_tokens(tokens: Tokens, terms: Iterable[str], special: Sequence[str]) -> Wanted:
    base, wanted = tokens.vocabulary, Wanted({}, [])
    for text in dict.fromkeys([*special, *filter(None, (" ".join(term.split()) for term in terms))]):
        if text in tokens.rows and tokens.rows[text] in tokens.added:
            wanted.known.append(text)
        elif text in tokens.rows or base.token_piece(text) in base.ids:
            if text in special:
                raise TokengraftError(f"{text!r} is a piece of the base, so it cannot be special. Give another name.")
            wanted.known.append(text)
        else:
            wanted.new[text] = text in special
    return wanted


def spare_ids(tokens: Tokens, kept: Sequence[str] = ()) -> tuple[list[int], bool]:
    """The placeholders, and whether a token can have no other id. tekken.json keeps its own in a block."""
    base = tokens.vocabulary
    block = [i for name, format in tokens.ranked.items() for i in format.reserved(tokens.files[name])]
    in_use = {*tokens.numbered, *(base.ids.get(text) for text in kept)}
    unnamed = [i for i in block if base.pieces[i] == f"<SPECIAL_{i}>" and base.pieces[i] not in base.configs]
    return [i for i in (unnamed if block else base.placeholders) if i not in in_use], bool(block)


def _choose_ids(tokens: Tokens, wanted: Wanted, learnt: Learnt, grow: int) -> tuple[list[int], int]:
    """An id for each new token, and how many are then left for pieces."""
    base, metadata, count = tokens.vocabulary, learnt.metadata, len(wanted.new)
    spare, only_spare = spare_ids(tokens, wanted.known)
    needed = [base.pieces[i] for i in metadata.needed] + wanted.known + list(map(base.token_piece, wanted.known))
    if set(metadata.targets) & set(metadata.replaced):  # only then can a new piece be built from an evictable one
        names = [piece for piece, _ in learnt.pieces]
        needed += with_ingredients(names, base.extended(learnt.pieces).ingredients(names))
    free = Slots(base, metadata.replaced, metadata.usage).free(needed)
    others = [*free, *range(len(base.pieces), len(base.pieces) + grow)]
    ids = list(dict.fromkeys(spare if only_spare else spare + others))
    if count > len(ids):
        remedy = "Free more with --replacement-languages, or use --grow"
        if only_spare:
            remedy = "In tekken.json they can only take the <SPECIAL_N> ids, so shorten the list"
        raise TokengraftError(f"The added tokens need {count:,} ids, but there are {len(ids):,}. {remedy}.")
    return ids[:count], len(set(others).difference(ids[:count]))


def _notes(wanted: Wanted, appended: int) -> list[str]:
    notes = []
    if wanted.new:
        shown = ", ".join(map(repr, list(wanted.new)[:3]))
        notes.append(
            f"Added tokens: {len(wanted.new):,}, such as {shown}, {appended:,} of them in appended ids. They are an "
            "exception to the second promise: text that holds one gets other ids, whatever its script."
        )
    if wanted.known:
        shown = ", ".join(map(repr, wanted.known[:3]))
        notes.append(f"Not added, since the base has them as tokens already: {len(wanted.known):,}, such as {shown}.")
    return notes


def replace_with_tokens(
    tokens: Tokens, learnt: Learnt, goal: Goal, wanted: Wanted, keep: Sequence[str], previous: Vocabulary | None
) -> tuple[Vocabulary, Replacement, list[Added]]:
    """As `replace`, and with the tokens that it added. One that `previous` had keeps its id if that is among theirs."""
    base = tokens.vocabulary
    if not wanted.new and not wanted.known:
        return (*replace(base, learnt, goal, keep, previous), [])
    ids, room = _choose_ids(tokens, wanted, learnt, goal.grow)
    earlier = {text: previous.ids.get(text, previous.ids.get(base.spell(text))) for text in wanted.new if previous}
    held = {text: i for text, i in earlier.items() if i is not None and i in ids}
    rest = iter(sorted(set(ids) - set(held.values())))
    added = [Added(held[text] if text in held else next(rest), text, special) for text, special in wanted.new.items()]
    extended = base.with_tokens(added) if added else base
    if changed := [line for line, a, b in zip(keep, base.encode(keep), extended.encode(keep), strict=True) if a != b]:
        raise TokengraftError(
            f"An added token occurs in the keep text, as in {changed[0][:60]!r}, and would change its ids. "
            "Remove the token from the list, or such lines from the keep text."
        )

    # Whatever is built from a hidden piece is hidden too.
    spelled, appended = list(map(base.token_piece, wanted.new)), len(extended.pieces) - len(base.pieces)
    pieces = [scored for scored in learnt.pieces if not any(base.hides(token, scored.piece) for token in spelled)]
    required = len(set(learnt.pieces[: learnt.metadata.required]).intersection(pieces))
    update = {
        "wanted": min(learnt.metadata.wanted or len(pieces), room),
        "required": required,
        "needed": [*learnt.metadata.needed, *(base.ids[text] for text in wanted.known if text in base.ids)],
    }
    if required and not room:
        raise TokengraftError("The added tokens leave no id for --add-pieces. Free more, or use --grow.")
    if pieces and room:
        rest_goal = goal.model_copy(update={"grow": goal.grow - appended})
        learnt = Learnt(pieces, learnt.metadata.model_copy(update=update))
        adapted, replacement = replace(extended, learnt, rest_goal, keep, previous)
    elif added:
        adapted, replacement = extended, _nothing_learnt(learnt.metadata)
    else:
        raise TokengraftError(
            "There is nothing to do: the base has every token already, and no id is freed for pieces."
        )
    if added:
        grown = len(adapted.pieces) - len(base.pieces)
        replacement.checks[:2] = [promises_kept(grown)[0], f"{PROMISES[1]}, unless it holds an added token"]
    replacement.notes += _notes(wanted, appended)
    return adapted, replacement, added


def _nothing_learnt(metadata: Metadata) -> Replacement:
    return Replacement(
        replacement_languages=metadata.replaced,
        target_languages=[],
        phrases=False,
        pieces=dict.fromkeys(("offered", "new", "replaced", "appended"), 0),
        checks=list(PROMISES[:2]),
        notes=["No id was left for learnt pieces. --replacement-languages or a larger --grow makes room for them."],
    )
