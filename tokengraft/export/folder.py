"""The adapted tokenizer's folder. A *row* is an id as transformers gives it, which is the model's row."""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass

from tokengraft.errors import TokengraftError
from tokengraft.export.bare import bare_document, bare_settings, check_bare
from tokengraft.export.configs import carried, configured_ids, named_tokens
from tokengraft.export.convert import tokenizer_json
from tokengraft.export.editing import edited_document
from tokengraft.export.parity import disagreements
from tokengraft.graft.promises import changed_ids, raise_on_faults
from tokengraft.progress import working
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.sentencepiece import SentencePieceVocabulary
from tokengraft.vocab.source import JSON, MODEL, model_name
from tokengraft.vocab.tokenizer_json import Document, backend, model_type, read_json, token_ids
from tokengraft.vocab.vocabulary import Vocabulary

TABLE = "replaced_ids.csv"
Files = Mapping[str, bytes]


@dataclass
class Export:
    files: dict[str, bytes]
    checks: list[str]
    notes: list[str]


def _base_rows(files: Files, document: Document, base: Vocabulary) -> dict[str, int]:
    return token_ids(document) if JSON in files else base.ids | configured_ids(files)


def _splits_at_spaces(document: Document) -> bool:
    empty: Document = {"model": {"type": "BPE", "vocab": {}, "merges": []}, "added_tokens": [], "post_processor": None}
    steps = backend(document | empty)
    text = steps.normalizer.normalize_str("a b") if steps.normalizer else "a b"
    return steps.pre_tokenizer is not None and len(steps.pre_tokenizer.pre_tokenize_str(text)) > 1


def check_exportable(files: Files, base: Vocabulary, *, phrases: bool, grow: int) -> None:
    """Refuse, before any long work, what would give a folder that loads wrongly."""
    document = read_json(files, JSON)
    rows = _base_rows(files, document, base)
    if JSON not in files:
        check_bare(files)
    elif base.kind != "byte-level":
        ordinary = [(i, piece) for i, piece in enumerate(base.pieces) if base.ordinary[i] and piece not in base.added]
        lacking = [piece for _, piece in ordinary if piece not in rows]
        strangers = [token for token in rows if token not in base.ids and token not in base.added]
        # Some converters rename a piece or two, as Gemma's does the tab's byte.
        if model_type(document).lower() != base.kind or len(lacking) > 8:
            raise TokengraftError(
                f"The base's tokenizer.json does not match its .model: it lacks {len(lacking):,} of the pieces and has "
                f"{len(strangers):,} others. Remove the stale one, or give the .model file under another name."
            )
    if phrases and JSON in files and _splits_at_spaces(document):
        raise TokengraftError(
            "The base's tokenizer.json splits text at spaces, so no phrase could ever be produced. Leave out --phrases."
        )
    loose = [token for token in [*configured_ids(files), *named_tokens(files)] if token not in rows]
    # llama.cpp and the slow classes number added tokens from the end of a BPE .model.
    trailing = [token for token, i in rows.items() if i >= len(base.pieces)] if base.kind == "bpe" else []
    if grow and (moved := loose + trailing):
        raise TokengraftError(
            f"--grow would move the base's added tokens, such as {moved[0]!r}, off their rows. "
            "Free ids with --replacement-languages instead."
        )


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


def _check_parity(files: Files, base: SentencePieceVocabulary, written: Files, texts: list[str]) -> None:
    """The two libraries differ on some text before any edit, so only a difference that is new counts."""
    lines = [line for lines in sample_lines().values() for line in lines]
    lines += [" ".join("".join(texts[start : start + 4]).split()) for start in range(0, len(texts), 4)]
    if differing := disagreements(written, lines):
        before = files if JSON in files else {**files, JSON: json.dumps(tokenizer_json(base.proto)).encode()}
        known = set(disagreements(before, differing))
        if new := [line for line in differing if line not in known]:
            raise_on_faults({"tokenizer.json and tokenizer.model cut lines differently": new})


def export(files: Files, base: Vocabulary, adapted: Vocabulary) -> Export:
    """The result's files, from the base's."""
    with working("Writing the tokenizer's files"):
        document = read_json(files, JSON)
        size, known = len(base.pieces), _base_rows(files, document, base)
        end = max(known.values()) + 1
        changed = changed_ids(base, adapted)
        if stale := [base.pieces[i] for i in changed if i < size and base.pieces[i] not in known]:
            raise_on_faults({"the base's tokenizer.json lacks pieces of its .model": stale})
        rows = {i: known[base.pieces[i]] if i < size else end + i - size for i in changed}
        gone = {base.pieces[i] for i in changed if i < size}
        needed = max(rows.values()) + 1
        written = {adapted.file_name: adapted.dumps(), TABLE: _table(base, adapted, rows)}
        notes: list[str] = []
        if not isinstance(base, SentencePieceVocabulary) or not isinstance(adapted, SentencePieceVocabulary):
            return Export(carried(files, gone, needed, {}) | written, [], notes)

        if JSON in files:
            configs = carried(files, gone, needed, {})
            document = edited_document(document, base, adapted, rows)
        else:
            configs = carried(files, gone, needed, bare_settings(files, base))
            document = bare_document(configs, adapted)
        written[JSON] = json.dumps(document, ensure_ascii=False).encode()
        written[model_name(list(files)) or MODEL] = written[MODEL]
        _check_parity(files, base, written, [adapted.text(adapted.pieces[i]) for i in changed])
        offset = known.get(base.pieces[-1], size - 1) - (size - 1)
        if size in rows and rows[size] != size + offset:
            notes.append(
                f"The base's added tokens keep their ids, so the appended pieces start at {rows[size]:,} in "
                f"tokenizer.json and at {size:,} in tokenizer.model. The model's rows follow tokenizer.json."
            )
        return Export(configs | written, ["tokenizer.json and tokenizer.model agree wherever the base's do"], notes)


def changed_rows(before: bytes, after: bytes) -> list[int]:
    """The rows that mean something else in one tokenizer.json than in the other."""
    old, new = (token_ids(read_json({JSON: content}, JSON)).items() for content in (before, after))
    return sorted({row for _, row in old ^ new})
