"""From a base and any trained model to the adapted vocabulary, checked."""

from collections.abc import Sequence

from pydantic import BaseModel

from tokengraft.graft.placing import place
from tokengraft.graft.promises import PROMISES, broken_promises, raise_on_faults
from tokengraft.learn.foreign import adopt_texts
from tokengraft.learn.languages import replaced_scripts
from tokengraft.learn.learning import ids_in, without_keep_changes
from tokengraft.learn.learnt import Learnt, fits, read_learnt
from tokengraft.learn.rules import Rules
from tokengraft.progress import working
from tokengraft.settings import Goal
from tokengraft.settings.languages import AUTO, PLACEHOLDERS
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.scripts import matcher, scripts_in
from tokengraft.vocab.vocabulary import Vocabulary


class Replacement(BaseModel):
    """What was done, under the names that the report uses."""

    replacement_languages: list[str]
    target_languages: list[str]
    phrases: bool
    pieces: dict[str, int]
    checks: list[str]
    notes: list[str]


def learnt_for(base: Vocabulary, trained: Vocabulary, goal: Goal, keep: Sequence[str] = ()) -> Learnt:
    """The trained model's pieces, made fit for this base and goal."""
    learnt = read_learnt(trained)
    if learnt is None:
        ranked = sorted(filter(trained.ordinary.__getitem__, trained.ids.values()), key=lambda i: -trained.scores[i])
        return adopt_texts(base, [trained.texts[i] for i in ranked], goal, keep)
    metadata = learnt.metadata
    if not fits(learnt, base):
        # The other base's own pieces of the target script are part of what it knows of the language.
        is_target = Rules(trained, metadata.targets).is_targeted
        ranked = sorted((i for p, i in trained.ids.items() if is_target(p)), key=lambda i: -trained.scores[i])
        goal = goal.model_copy(update={"target_languages": goal.target_languages or metadata.targets})
        return adopt_texts(base, [trained.texts[i] for i in ranked], goal, keep)
    replaced = replaced_scripts(base, goal.replacement_languages, {*metadata.used, *scripts_in("".join(keep))})
    update = {"replaced": replaced, "needed": sorted(ids_in(base, keep).union(metadata.needed))}
    if metadata.replaced and set(replaced) & set(metadata.targets) - set(metadata.replaced):
        unseen = "Training did not count which of the replaced pieces the corpus uses."
        update["notes"] = [*metadata.notes, f"{unseen} Train with these --replacement-languages for fewer tokens."]
    pieces = without_keep_changes(base, learnt.pieces, Rules(base, metadata.targets, keep)) if keep else learnt.pieces
    return Learnt(pieces, metadata.model_copy(update=update | {"kept": metadata.kept or bool(keep)}))


def _notes(base: Vocabulary, learnt: Learnt, goal: Goal, placed: int, offered: int) -> list[str]:
    metadata, notes = learnt.metadata, []
    if AUTO in goal.replacement_languages:
        notes.append(f"auto chose these scripts: {', '.join(s for s in metadata.replaced if s != PLACEHOLDERS)}.")
    asked = goal.vocab_size or len(learnt.pieces)
    if placed < min(offered, goal.vocab_size or offered) and len(learnt.pieces) < metadata.wanted:
        notes.append(
            f"The corpus ran out: it offers only {placed:,} new pieces for {offered:,} slots. "
            "The other slots keep their old pieces. More text would fill them."
        )
    elif placed < asked:
        notes.append(
            f"The slots ran out: {placed:,} of the {asked:,} pieces asked for fit. "
            "Name more --replacement-languages, or use --grow."
        )
    joined = "".join(text for text in base.texts if len(text) > 1)
    if (shared := [script for script in metadata.targets if matcher([script]).search(joined)]) and not metadata.kept:
        notes.append(
            f"Other text in {' or '.join(shared)} script{', English too,' * ('Latin' in shared)} can get other ids. "
            "Text given with --keep-text keeps exactly its ids."
        )
    return [*notes, *metadata.notes]


def replace(
    base: Vocabulary, learnt: Learnt, goal: Goal, keep: Sequence[str] = (), previous: Vocabulary | None = None
) -> tuple[Vocabulary, Replacement]:
    """Raises BrokenPromiseError rather than return a vocabulary that fails a check."""
    metadata = learnt.metadata
    with working("Replacing pieces"):
        changes, offered = place(base, learnt, grow=goal.grow, limit=goal.vocab_size, previous=previous)
        adapted = base.edited(changes)
        probes = [line for lines in sample_lines().values() for line in lines]
        scope = {"phrases": metadata.phrases, "grow": goal.grow, "probes": probes, "keep": keep}
        raise_on_faults(broken_promises(base, adapted, metadata.replaced, metadata.targets, **scope))  # type: ignore[arg-type]
    appended = len(adapted.pieces) - len(base.pieces)
    return adapted, Replacement(
        replacement_languages=metadata.replaced,
        target_languages=metadata.targets,
        phrases=metadata.phrases,
        pieces={"offered": offered, "new": len(changes), "replaced": len(changes) - appended, "appended": appended},
        checks=[*PROMISES, *[f"All {len(keep):,} lines of the keep text keep their ids"] * bool(keep)],
        notes=_notes(base, learnt, goal, len(changes), offered),
    )
