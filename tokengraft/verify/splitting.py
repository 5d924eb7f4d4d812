"""Whether text is still cut as it should be."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import regex

from tokengraft.verify.folder import CheckedFolder, Finding
from tokengraft.vocab.names import JSON
from tokengraft.vocab.probing import cuts, marked_words, probes, splitter, whole_words
from tokengraft.vocab.tokenizer_json import Document, is_byte_level, model_type, piece_bytes, steps

_MARK_AFTER_LETTER = regex.compile(r"\p{L}\p{M}")
_SAVED = "save_pretrained writes the steps of the tokenizer's class. Put back the tokenizer.json that it was given"


def _step_changes(expected: Document, found: Document) -> Iterator[str]:
    for part in ("normalizer", "pre_tokenizer"):
        old, new = list(steps(expected.get(part))), list(steps(found.get(part)))
        before, after = (Counter(step["type"] for step in some) for some in (old, new))
        name = part.replace("_", "-")
        yield from (f"lost the {name} step {kind}" for kind in before - after)
        yield from (f"gained the {name} step {kind}" for kind in after - before)
        if before == after:
            yield from (f"has another {name} step {a['type']}" for a, b in zip(old, new, strict=True) if a != b)


def changed_steps(subject: CheckedFolder, expected: Document, lines: Sequence[str]) -> Finding:
    """The texts that get other ids than the same pieces give under the expected normalizer and pre-tokenizer."""
    tokenize, theirs, ours = subject.tokens.tokenizer.model.tokenize, splitter(expected), splitter(subject.document)

    def ids(parts: list[str]) -> list[int]:
        return [token.id for part in parts for token in tokenize(part)]

    ways = ((text, cuts(theirs, text), cuts(ours, text)) for text in [*probes(), *marked_words(), *lines])
    differing = [text for text, old, new in ways if old != new and ids(old) != ids(new)]
    changes = " and ".join(_step_changes(expected, subject.document))
    return Finding(f"{JSON} {changes}, so some text gets other ids", _SAVED, differing)


def cut_pieces(subject: CheckedFolder, new: Collection[str]) -> Iterator[Finding]:
    """New pieces are dead where text is cut inside them, as it is at marks once the old split pattern is back."""
    if subject.document and model_type(subject.document) == "WordPiece":
        tokenizer, prefix = splitter(subject.document), subject.document["model"].get("continuing_subword_prefix", "##")
        added = {subject.tokens.pieces[i] for i in subject.tokens.added}
        words = {piece: f"a{piece.removeprefix(prefix)}" if piece.startswith(prefix) else piece for piece in new}
        dead = [
            piece for piece, word in sorted(words.items()) if piece not in added and cuts(tokenizer, word) != [word]
        ]
        yield Finding("Dead new pieces, which the normalizer or pre-tokenizer never leaves whole", _SAVED, dead)
    if is_byte_level(subject.document):
        tokenizer = splitter({"pre_tokenizer": subject.document["pre_tokenizer"]})
        texts = (piece_bytes(piece).decode(errors="ignore") for piece in sorted(new))
        cut = [text for text in texts if _MARK_AFTER_LETTER.search(text) and len(cuts(tokenizer, text.strip())) > 1]
        yield Finding("Dead new pieces, which the split pattern always cuts at a mark", _SAVED, cut)


def joined_texts(subject: CheckedFolder) -> list[str]:
    """The texts of pieces that only a split pattern with marks joined can give."""
    if not is_byte_level(subject.document) or not whole_words(subject.document):
        return []
    texts = (piece_bytes(piece).decode(errors="ignore") for piece in subject.tokens.pieces.values())
    return list(filter(_MARK_AFTER_LETTER.search, texts))[:2000]
