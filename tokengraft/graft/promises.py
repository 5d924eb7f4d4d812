"""The five promises, checked on the result itself and with none of the learner's reasoning."""

from collections.abc import Sequence
from itertools import filterfalse

from tokengraft.errors import BrokenPromiseError
from tokengraft.settings.languages import PLACEHOLDERS
from tokengraft.vocab.scripts import matcher
from tokengraft.vocab.vocabulary import Faults, Vocabulary

PROMISES = (
    "Same size, same ids",
    "Other text is untouched",
    "No dead piece",
    "Nothing becomes unreadable",
    "The base's habits hold",
)


def promises_kept(appended: int) -> list[str]:
    return [f"Same ids, and {appended:,} more" if appended else PROMISES[0], *PROMISES[1:]]


def changed_ids(before: Vocabulary, after: Vocabulary) -> list[int]:
    """The ids that hold another piece than they did, appended ones included."""
    return [i for i, piece in enumerate(after.pieces) if i >= len(before.pieces) or before.pieces[i] != piece]


def broken_promises(
    base: Vocabulary,
    adapted: Vocabulary,
    replaced: Sequence[str],
    targets: Sequence[str],
    *,
    phrases: bool = False,
    join_marks: bool = False,
    grow: int | None = None,
    probes: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Faults:
    """Each fault found, with the pieces or lines that show it. `grow` is the most ids that may be added, if known."""
    size, new_ids = len(base.pieces), changed_ids(base, adapted)
    evicted = [i for i in new_ids if i < size]
    kept = list(filterfalse(set(evicted).__contains__, range(min(size, len(adapted.pieces)))))
    was, now = base.attributes(), adapted.attributes()
    is_replaced, is_targeted = base.confined_to(matcher(own=replaced)), base.confined_to(matcher(extended=targets))
    freed = set(base.placeholders if PLACEHOLDERS in replaced else ())
    lost = adapted.unreachable(i for i in kept if base.ordinary[i])
    growth = len(adapted.pieces) - size
    reconfigured = (base.with_marks_joined(targets) if join_marks else base).configuration() != adapted.configuration()
    resized = growth < 0 or (grow is not None and growth > grow)

    old_pieces = {
        "kept pieces changed their score or type": [i for i in kept if was[i] != now[i]],
        "protected pieces were replaced": [
            i for i in evicted if i not in freed and not (base.ordinary[i] and is_replaced(base.pieces[i]))
        ],
        "kept pieces are no longer produced": sorted(lost - base.unreachable(lost)) if lost else [],
        "characters were lost": [i for i in evicted if base.is_irreplaceable(base.pieces[i])],
    }
    new_pieces = {
        "are not ordinary": [i for i in new_ids if not adapted.ordinary[i]],
        "can occur outside the target scripts": [i for i in new_ids if not is_targeted(adapted.pieces[i])],
        "are never produced": sorted(adapted.unreachable(new_ids)),
    }
    own_faults = base.piece_faults(adapted, new_ids, targets, phrases)
    faults = {
        "the size changed": [f"{size} to {len(adapted.pieces)}"] * resized,
        "the normalizer or model type changed": [adapted.habits.normalizer] * reconfigured,
        **{fault: [base.pieces[i] for i in ids] for fault, ids in old_pieces.items()},
        **{f"new pieces {fault}": [adapted.pieces[i] for i in ids] for fault, ids in new_pieces.items()},
        **{f"new pieces {fault}": pieces for fault, pieces in own_faults.items()},
    }

    touched = matcher(own=replaced, extended=targets).search
    lines = [line for line in probes if not any(base.pieces[i] in line for i in freed)] if freed else list(probes)
    rows = zip(lines, base.normalize(lines), base.encode(lines), adapted.encode(lines), strict=True)
    moved = [row for row in rows if row[2] != row[3]]
    faults["lines of other scripts changed their ids"] = [line for line, normal, _, _ in moved if not touched(normal)]
    faults["lines decode differently"] = [
        line for line, _, old, new in moved if base.unknown_id not in old and base.decode(old) != adapted.decode(new)
    ]
    faults["lines of the keep text changed their ids"] = [
        line for line, old, new in zip(keep, base.encode(keep), adapted.encode(keep), strict=True) if old != new
    ]
    return {fault: found for fault, found in faults.items() if found}


def raise_on_faults(faults: Faults) -> None:
    if faults:
        listed = "; ".join(f"{fault} ({len(found)}, such as {found[0][:40]!r})" for fault, found in faults.items())
        raise BrokenPromiseError(
            f"The result failed its checks, so nothing was written: {listed}. Try other languages or a smaller "
            "--vocab-size, and please report this with the base's name."
        )
