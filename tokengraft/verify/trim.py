"""A trimmed folder against its base: trimming's promises, judged by the id map."""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from tokengraft.model.weights.checkpoint import fetch_rows
from tokengraft.model.weights.safetensors import FLOAT_TYPES, Tensor, to_floats
from tokengraft.results.id_map import read_id_map
from tokengraft.trim.base import TrimBase
from tokengraft.trim.promises import Promises
from tokengraft.trim.weights import rows_of
from tokengraft.verify.folder import CheckedFolder, Finding
from tokengraft.vocab.names import ID_MAP, ROLES

_AGAIN = "Check that this is the right base, or run `tokenizer trim` again"
_SAMPLED = 12


def is_trimmed(subject: CheckedFolder, base: CheckedFolder) -> bool:
    """Fine-tuning drops the report and the id map, but leaves far fewer tokens, all the base's and in its order."""
    if subject.report:
        return subject.report.get("kind") == "trim"
    kept = _found_ids(subject, base)
    return ID_MAP in subject.names or (-1 not in kept and kept == sorted(kept) and len(kept) < 0.99 * base.tokens.size)


def _found_ids(subject: CheckedFolder, base: CheckedFolder) -> list[int]:
    ids = {piece: i for i, piece in base.tokens.pieces.items()}
    return [ids.get(subject.tokens.pieces.get(i, ""), -1) for i in range(subject.tokens.size)]


def kept_ids(subject: CheckedFolder, base: CheckedFolder) -> list[int]:
    return read_id_map(subject.folder.read(ID_MAP)) if ID_MAP in subject.names else _found_ids(subject, base)


def trimming_promises(subject: CheckedFolder, base: CheckedFolder, lines: Sequence[str]) -> Iterator[Finding]:
    if ID_MAP not in subject.names:
        remedy = "The ids were matched by their tokens instead"
        yield Finding(f"{ID_MAP} is missing", remedy, fatal=ID_MAP in subject.report.get("files", {}))
    promised = subject.report.get("trim") or {}
    roles = {name: content for name, content in subject.files.items() if name == ROLES}
    sides, scripts = (TrimBase(base.files | roles), TrimBase(subject.files)), promised.get("scripts", [])
    promises = Promises(*sides, kept_ids(subject, base), scripts, promised.get("whole_scripts", []))
    for fault, examples in promises.faults(probes=lines).items():
        yield Finding(f"A promise is broken: {fault}", _AGAIN, examples)


def _rows(subject: CheckedFolder, tensor: Tensor, ids: Sequence[int]) -> np.ndarray:
    return to_floats(b"".join(fetch_rows(subject.folder, tensor, ids)), tensor.dtype).reshape(len(ids), -1)


def sliced_rows(
    subject: CheckedFolder, base: CheckedFolder, kept: Sequence[int], changed: Container[int] = ()
) -> Iterator[Finding]:
    """Of a few sampled rows, most must be nearer to their token's old row than to the others', even after training."""
    theirs = {tensor.name: tensor for tensor, _ in base.tables}
    for tensor, role in subject.tables:
        old = theirs.get(tensor.name)
        if old and role != "bias" and {old.dtype, tensor.dtype} <= FLOAT_TYPES.keys():
            moved = [
                new
                for new, was in enumerate(rows_of(old, kept)[: tensor.rows])
                if 0 <= was != new and new not in changed
            ]
            if sample := moved[:: len(moved) // _SAMPLED + 1]:
                now, before = _rows(subject, tensor, sample), _rows(base, old, [kept[new] for new in sample] + sample)
                distances = np.linalg.norm(now[:, None] - before[None], axis=2)
                if np.mean(distances.diagonal() <= distances.min(1)) < 0.75:
                    cause = f"The rows of {tensor.name} do not follow their tokens"
                    yield Finding(cause, "Write them with `tokenizer trim --weights`")
