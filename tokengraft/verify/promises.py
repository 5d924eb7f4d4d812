"""What only a comparison with the base can show: the five promises, and rows that were never reset."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain

from tokengraft.graft.promises import broken_promises, changed_ids
from tokengraft.graft.tokens import spare_ids
from tokengraft.settings import Goal
from tokengraft.settings.languages import AUTO, PLACEHOLDERS, language_name
from tokengraft.verify.splitting import changed_steps
from tokengraft.verify.subject import Finding, Subject
from tokengraft.vocab.configs import Added
from tokengraft.vocab.probing import whole_words
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.scripts import JAPANESE, SHARED, count_by_script
from tokengraft.vocab.slots import evictable
from tokengraft.vocab.vocabulary import Vocabulary
from tokengraft.weights.checkpoint import fetch_rows

_ADAPT = "Adapt the base again with `tokenizer pipeline`"
_RECONFIGURED = "the normalizer or model type changed"


def _main_scripts(texts: list[str], share: float) -> list[str]:
    """Latin counts only as the commonest, or a few stray pieces would excuse every change to English."""
    counts = {script: n for script, n in count_by_script(texts).items() if script != SHARED}
    first = next(iter(counts), None)
    main = {s for s, n in counts.items() if n >= share * len(texts) and (s != "Latin" or s == first)}
    return sorted(main | (JAPANESE & counts.keys() if main & JAPANESE else set()))


def _probes(base: Vocabulary) -> list[str]:
    """Lines made of the base's own pieces, which reach every script that it has."""
    texts = [text for i, text in enumerate(base.texts) if base.ordinary[i] and "\ufffd" not in text]
    chance = random.Random(0)
    return [*chain(*sample_lines().values()), *("".join(chance.choices(texts, k=3)) for _ in range(2000))]


def _made_tokens(base: Vocabulary, adapted: Vocabulary, changed: set[int], in_model: bool) -> list[Added]:
    """The pieces that became added tokens at their own ids. A .model shows that by the piece's type."""
    kept = [i for text in sorted(adapted.added - base.added) if (i := base.ids.get(text)) is not None]
    kept = [i for i in kept if i not in changed and i < len(adapted.pieces)]
    if kept and in_model:
        was, now = base.attributes(), adapted.attributes()
        kept = [i for i in kept if was[i] != now[i]]
    return [Added(i, base.pieces[i], False) for i in kept]


def promises(subject: Subject, original: Subject, goal: Goal, lines: Sequence[str]) -> Iterator[Finding]:
    """What `goal` leaves open comes from the report, or else from the pieces that came and went."""
    old, new = original.tokens, subject.tokens
    base, adapted = old.vocabulary, new.vocabulary
    # Tokens that fine-tuning appended are not new pieces.
    appended = {new.pieces[i] for i in new.added if i >= old.size}
    spelled = {text: adapted.ids.get(text, adapted.ids.get(adapted.spell(text))) for text in adapted.added}
    changed = set(changed_ids(base, adapted))
    taken = {i: text for text, i in spelled.items() if i is not None and i in changed and not adapted.ordinary[i]}
    # Added tokens go in before the pieces do. Those that follow the appended pieces are fine-tuning's.
    first_piece = next((i for i in range(len(base.pieces), len(adapted.pieces)) if i not in taken), len(adapted.pieces))
    tokens = [Added(i, text, False) for i, text in sorted(taken.items()) if i < first_piece]
    whole, in_place = base, _made_tokens(base, adapted, changed, new.goes_by_model)
    base = base.with_tokens(in_place + tokens) if in_place or tokens else base
    fresh = changed_ids(base, adapted)
    overwritten = [token.id for token in tokens if token.id < len(whole.pieces)]
    evicted = [i for i in fresh if i < len(whole.pieces)]
    report = subject.report
    replaced = [name for name in goal.replacement_languages if name != AUTO] or [
        *(
            report.get("replacement_languages")
            or _main_scripts([whole.texts[i] for i in evicted + overwritten if whole.ordinary[i]], 0)
        ),
        *[PLACEHOLDERS] * bool(set(evicted).intersection(base.placeholders)),
    ]
    targets = goal.target_languages or report.get("target_languages")
    targets = targets or _main_scripts([adapted.texts[i] for i in fresh], 0.05)
    phrases = goal.phrases or bool((report.get("settings") or {}).get("phrases"))
    joined = goal.join_marks or bool((report.get("settings") or {}).get("join_marks"))
    if not new.goes_by_model:
        joined = joined or whole_words(new.document) > whole_words(old.document)
    probes = [*_probes(base), *lines]
    faults = broken_promises(base, adapted, replaced, targets, phrases=phrases, join_marks=joined, probes=probes)
    if _RECONFIGURED in faults and not (new.goes_by_model or old.goes_by_model):
        del faults[_RECONFIGURED]
        expected = base.with_marks_joined(targets) if joined else base
        yield changed_steps(subject, expected.written_into(old.document, base, {}), probes)
    judged = f"{', '.join(map(language_name, replaced)) or 'nothing'} replaced by {', '.join(targets) or 'nothing'}"
    for fault, examples in faults.items():
        remedy = f"This was judged as {judged}; if that is wrong, name the languages"
        yield Finding(f"A promise is broken: {fault}", remedy, [piece for piece in examples if piece not in appended])
    allowed = {*evictable(whole, replaced), *spare_ids(old)[0]} if overwritten else set()
    protected = [whole.pieces[i] for i in overwritten if i not in allowed]
    yield Finding("A promise is broken: added tokens took the ids of protected pieces", _ADAPT, protected)
    unlisted = [token.text for token in in_place + tokens if token.text not in (report.get("added_tokens") or {})]
    yield Finding(
        "Tokens were added, so text that holds one has other ids", "Check that this is meant", unlisted, fatal=False
    )
    freed = {whole.pieces[i] for i in [*overwritten, *(base.placeholders if PLACEHOLDERS in replaced else ())]}
    names = {i: old.renamed.get(i, old.pieces[i]) for i in sorted(old.added)}
    moved = [name for i, name in names.items() if name not in (new.pieces.get(i), new.renamed.get(i), *freed)]
    yield Finding("A promise is broken: added tokens lost their ids", _ADAPT, moved)


def same_ids(subject: Subject, original: Subject) -> Iterator[Finding]:
    lost = [piece for i, piece in original.tokens.pieces.items() if subject.tokens.pieces.get(i) != piece]
    yield Finding("Pieces of the base lost their ids", "Check that this is the right base", lost)


def stale_rows(subject: Subject, original: Subject) -> Iterator[Finding]:
    """A replaced id whose row is still the base's means what the evicted piece meant. A few are sampled."""
    changed = sorted(subject.tokens.changed_from(original.tokens).intersection(original.tokens.pieces))
    theirs = {tensor.name: tensor for tensor, _ in original.tables}
    for tensor, role in subject.tables:
        if role != "bias" and (old := theirs.get(tensor.name)):
            ids = [i for i in changed[:: len(changed) // 8 + 1] if i < min(tensor.rows, old.rows)]
            if ids and fetch_rows(subject.folder, tensor, ids) == fetch_rows(original.folder, old, ids):
                cause = f"{tensor.name} still has the base's rows for the replaced ids"
                yield Finding(cause, "Give them new values with `tokenizer weights`")
