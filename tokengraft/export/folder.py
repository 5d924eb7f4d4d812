"""The adapted tokenizer's folder. A *row* is an id as transformers gives it, which is the model's row."""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass

from tokengraft.errors import TokengraftError
from tokengraft.export.bare import bare_document, bare_settings, check_bare
from tokengraft.export.configs import carried
from tokengraft.export.parity import disagreements
from tokengraft.graft.promises import changed_ids, raise_on_faults
from tokengraft.progress import working
from tokengraft.vocab.configs import named_tokens
from tokengraft.vocab.load import Tokens, load
from tokengraft.vocab.names import JSON, Files
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.tokenizer_json import Document, backend, model_type
from tokengraft.vocab.vocabulary import Vocabulary

TABLE = "replaced_ids.csv"


@dataclass
class Export:
    files: dict[str, bytes]
    checks: list[str]
    notes: list[str]


def _rows(tokens: Tokens) -> dict[str, int]:
    """By piece. What only the configs add has a row unless a tokenizer.json leaves it out."""
    listed = {piece: i for i, piece in tokens.listed.items()}
    return listed if JSON in tokens.files else listed | {token.content: token.id for token in tokens.declared}


def _splits_at_spaces(document: Document) -> bool:
    empty: Document = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": [], "post_processor": None}
    steps = backend(document | empty)
    text = steps.normalizer.normalize_str("a b") if steps.normalizer else "a b"
    return steps.pre_tokenizer is not None and len(steps.pre_tokenizer.pre_tokenize_str(text)) > 1


def check_exportable(
    files: Files, base: Vocabulary, *, phrases: bool, grow: int, join_marks: bool = False, gguf: bool = False
) -> None:
    """Refuse, before any long work, what would give a folder that loads wrongly."""
    tokens = load(files)
    rows = _rows(tokens)
    if JSON not in files:
        check_bare(files)
    elif tokens.goes_by_model:
        ordinary = [piece for i, piece in enumerate(base.pieces) if base.ordinary[i] and piece not in base.added]
        lacking = [piece for piece in ordinary if piece not in rows]
        strangers = [token for token in rows if token not in base.ids and token not in base.added]
        # Some converters rename a piece or two, as Gemma's does the tab's byte.
        if model_type(tokens.document).lower() != base.algorithm or len(lacking) > 8:
            raise TokengraftError(
                f"The base's tokenizer.json does not match its .model: it lacks {len(lacking):,} of the pieces and has "
                f"{len(strangers):,} others. Remove the stale one, or give the .model file under another name."
            )
    if phrases and JSON in files and _splits_at_spaces(tokens.document):
        raise TokengraftError(
            "The base's tokenizer.json splits text at spaces, so no phrase could ever be produced. Leave out --phrases."
        )
    loose = [token for token in [*tokens.renamed.values(), *named_tokens(files)] if token not in rows]
    trailing = [token for token, i in rows.items() if i >= len(base.pieces) and not base.can_grow_past_added]
    if grow and (moved := loose + trailing):
        raise TokengraftError(
            f"--grow would move the base's added tokens, such as {moved[0]!r}, off their rows. "
            "Free ids with --replacement-languages instead."
        )
    if gguf:
        from tokengraft.export.gguf import check_gguf

        check_gguf(base)


def _table(base: Vocabulary, adapted: Vocabulary, rows: Mapping[int, int]) -> bytes:
    def cell(text: str) -> str:
        """A spreadsheet would run these as formulas."""
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["id", "old_piece", "new_piece", "score", "old_text", "new_text"])
    for i, row in sorted(rows.items()):
        old, new = base.pieces[i] if i < len(base.pieces) else "", adapted.pieces[i]
        texts = cell(base.text(old)), cell(adapted.text(new))
        writer.writerow([row, cell(old), cell(new), f"{adapted.scores[i]:.9g}", *texts])
    return table.getvalue().encode()


def _check_parity(files: Files, written: Files, texts: list[str]) -> None:
    """The two libraries differ on some text before any edit, so only a difference that is new counts."""
    lines = [line for lines in sample_lines().values() for line in lines]
    lines += [" ".join("".join(texts[start : start + 4]).split()) for start in range(0, len(texts), 4)]
    if differing := disagreements(written, lines):
        known = set(disagreements(files, differing))
        if new := [line for line in differing if line not in known]:
            raise_on_faults({"tokenizer.json and tokenizer.model cut lines differently": new})


def export(files: Files, base: Vocabulary, adapted: Vocabulary, *, gguf: bool = False) -> Export:
    """The result's files, from the base's."""
    with working("Writing the tokenizer's files"):
        tokens, size, changed = load(files), len(base.pieces), changed_ids(base, adapted)
        known = _rows(tokens)
        if stale := [base.pieces[i] for i in changed if i < size and base.pieces[i] not in known]:
            raise_on_faults({"the base's tokenizer.json lacks pieces of its .model": stale})
        end = max(known.values()) + 1
        rows = {i: known[base.pieces[i]] if i < size else end + i - size for i in changed}
        gone = {base.pieces[i] for i in changed if i < size}
        configs = carried(files, gone, max(rows.values()) + 1, {} if JSON in files else bare_settings(files))
        result = Export(configs | {adapted.file_name: adapted.dumps(), TABLE: _table(base, adapted, rows)}, [], [])
        if JSON not in (written := result.files):
            written[tokens.model_file or ""] = written[adapted.file_name]
            document = adapted.written_into(tokens.document, base, rows) if JSON in files else bare_document(written)
            written[JSON] = json.dumps(document, ensure_ascii=False).encode()
            _check_parity(files, written, [adapted.texts[i] for i in changed])
            result.checks.append("tokenizer.json and tokenizer.model agree wherever the base's do")
            if size in rows and rows[size] != known.get(base.pieces[-1], size - 1) + 1:
                result.notes.append(
                    f"The base's added tokens keep their ids, so the appended pieces start at {rows[size]:,} in "
                    f"tokenizer.json and at {size:,} in tokenizer.model. The model's rows follow tokenizer.json."
                )
        if gguf:
            from tokengraft.export.gguf import GGUF, vocabulary_gguf

            result.files[GGUF] = vocabulary_gguf(result.files)
        return result


def changed_rows(before: bytes, after: bytes) -> list[int]:
    """The rows that mean something else in one tokenizer.json than in the other."""
    old, new = (load({JSON: content}).pieces.items() for content in (before, after))
    return sorted({row for row, _ in old ^ new})
