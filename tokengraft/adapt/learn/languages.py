"""Which scripts a run learns, and which it frees."""

from collections.abc import Iterable, Mapping, Sequence

from tokengraft.adapt.learn.marks import joined_base
from tokengraft.adapt.learn.trained import Metadata
from tokengraft.adapt.settings import Goal
from tokengraft.errors import NothingToLearnError, TokengraftError
from tokengraft.settings.languages import AUTO, scripts_named
from tokengraft.vocab.scripts import JAPANESE, script_shares, scripts_in
from tokengraft.vocab.vocabulary import Vocabulary

MAIN_SHARE = 0.03
# Any large corpus quotes a little of every script. `auto` does not count that as use.
USED_SHARE = 0.001


def target_scripts(characters: Mapping[str, int], named: Sequence[str], source: str) -> list[str]:
    """The named scripts, or else the text's main ones. Latin is one only where it is the commonest."""
    shares = script_shares(characters)
    if named:
        if not shares.keys() & set(scripts_named(named)):
            raise TokengraftError(
                f"{source} offers nothing new: it has no {' or '.join(scripts_named(named))} text. "
                "Check --target-languages, or leave it out."
            )
        return scripts_named(named)
    if not shares:
        raise NothingToLearnError(
            f"{source} offers nothing new: no letter occurs often enough to be learnt. Give more text."
        )
    japanese = sum(shares.get(script, 0) for script in JAPANESE)
    weights = {s: japanese if s in JAPANESE and share >= USED_SHARE else share for s, share in shares.items()}
    commonest = max(weights.values())
    return sorted(s for s, weight in weights.items() if weight == commonest or (weight >= MAIN_SHARE and s != "Latin"))


def used_scripts(characters: Mapping[str, int], targets: Sequence[str], keep: Sequence[str]) -> list[str]:
    """The scripts that `auto` leaves alone."""
    used = {script for script, share in script_shares(characters).items() if share >= USED_SHARE}
    return sorted(used.union(targets, scripts_in("".join(keep))))


def replaced_scripts(base: Vocabulary, named: Sequence[str], used: Iterable[str]) -> list[str]:
    """The named scripts, with `auto` spelled out."""
    scripts = set(scripts_named(named))
    if AUTO in scripts:
        scripts = (scripts - {AUTO}) | (scripts_in("".join(base.texts)) - {"Latin", *used})
    return sorted(scripts)


def choose_scripts(
    base: Vocabulary, characters: Mapping[str, int], goal: Goal, keep: Sequence[str], source: str
) -> tuple[Vocabulary, Metadata]:
    """The base to learn on, which has the targets' marks joined if that is asked for, and a record of the choices."""
    targets = target_scripts(characters, goal.target_languages, source)
    used = used_scripts(characters, targets, keep)
    replaced = replaced_scripts(base, goal.replacement_languages, used)
    metadata = Metadata(replaced=replaced, targets=targets, used=used, kept=bool(keep), phrases=goal.phrases)
    if not goal.join_marks:
        return base, metadata
    joined, metadata.notes = joined_base(base, targets, keep)
    metadata.join_marks = joined is not base
    return joined, metadata
