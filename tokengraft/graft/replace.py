"""From a base and any trained model to the adapted vocabulary, checked."""

from collections.abc import Sequence

from pydantic import BaseModel

from tokengraft.graft.placing import place
from tokengraft.graft.promises import PROMISES, broken_promises, insist
from tokengraft.learn.foreign import adopt_texts
from tokengraft.learn.languages import replaced_scripts
from tokengraft.learn.learning import finish, ids_in
from tokengraft.learn.lesson import Lesson, fits, read_lesson
from tokengraft.learn.rules import Rules
from tokengraft.measure.samples import sample_lines
from tokengraft.progress import working
from tokengraft.settings import Goal
from tokengraft.vocab.names import AUTO, PLACEHOLDERS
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


def lesson_for(base: Vocabulary, trained: Vocabulary, goal: Goal, keep: Sequence[str] = ()) -> Lesson:
    """The trained model's pieces, made fit for this base and goal."""
    lesson = read_lesson(trained)
    if lesson is None:
        ranked = sorted(filter(trained.ordinary.__getitem__, trained.ids.values()), key=lambda i: -trained.scores[i])
        return adopt_texts(base, [trained.texts[i] for i in ranked], goal, keep)
    findings = lesson.findings
    if not fits(lesson, base):
        # The other base's own pieces of the target script are part of what it knows of the language.
        is_target = Rules(trained, findings.targets).is_targeted
        ranked = sorted((i for p, i in trained.ids.items() if is_target(p)), key=lambda i: -trained.scores[i])
        goal = goal.model_copy(update={"target_languages": goal.target_languages or findings.targets})
        return adopt_texts(base, [trained.texts[i] for i in ranked], goal, keep)
    replaced = replaced_scripts(base, goal.replacement_languages, {*findings.used, *scripts_in("".join(keep))})
    update = {"replaced": replaced, "needed": sorted(ids_in(base, keep).union(findings.needed))}
    if findings.replaced and set(replaced) & set(findings.targets) - set(findings.replaced):
        unseen = "Training did not count which of the replaced pieces the corpus uses."
        update["notes"] = [*findings.notes, f"{unseen} Train with these --replacement-languages for fewer tokens."]
    pieces = finish(base, lesson.pieces, Rules(base, findings.targets, keep)) if keep else lesson.pieces
    return Lesson(pieces, findings.model_copy(update=update | {"kept": findings.kept or bool(keep)}))


def _notes(base: Vocabulary, lesson: Lesson, goal: Goal, placed: int, offered: int) -> list[str]:
    findings, notes = lesson.findings, []
    if AUTO in goal.replacement_languages:
        notes.append(f"auto chose these scripts: {', '.join(s for s in findings.replaced if s != PLACEHOLDERS)}.")
    asked = goal.vocab_size or len(lesson.pieces)
    if placed < min(offered, goal.vocab_size or offered) and len(lesson.pieces) < findings.wanted:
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
    if (shared := [script for script in findings.targets if matcher([script]).search(joined)]) and not findings.kept:
        notes.append(
            f"Other text in {' or '.join(shared)} script{', English too,' * ('Latin' in shared)} can get other ids. "
            "Text given with --keep-text keeps exactly its ids."
        )
    return [*notes, *findings.notes]


def replace(
    base: Vocabulary, lesson: Lesson, goal: Goal, keep: Sequence[str] = (), previous: Vocabulary | None = None
) -> tuple[Vocabulary, Replacement]:
    """Raises BrokenPromiseError rather than return a vocabulary that fails a check."""
    findings = lesson.findings
    with working("Replacing pieces"):
        changes, offered = place(base, lesson, grow=goal.grow, limit=goal.vocab_size, previous=previous)
        adapted = base.edited(changes)
        probes = [line for lines in sample_lines().values() for line in lines]
        scope = {"phrases": findings.phrases, "grow": goal.grow, "probes": probes, "keep": keep}
        insist(broken_promises(base, adapted, findings.replaced, findings.targets, **scope))  # type: ignore[arg-type]
    appended = len(adapted.pieces) - len(base.pieces)
    return adapted, Replacement(
        replacement_languages=findings.replaced,
        target_languages=findings.targets,
        phrases=findings.phrases,
        pieces={"offered": offered, "new": len(changes), "replaced": len(changes) - appended, "appended": appended},
        checks=[*PROMISES, *[f"All {len(keep):,} lines of the keep text keep their ids"] * bool(keep)],
        notes=_notes(base, lesson, goal, len(changes), offered),
    )
