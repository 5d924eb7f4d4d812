"""Whether text is still cut as it should be. transformers rebuilds some tokenizers its own way, and says nothing."""

import json
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import regex

from tokengraft.export.configs import GENERIC_CLASS, OWN_FILE_MAP
from tokengraft.verify.subject import Finding, Subject
from tokengraft.vocab.names import JSON, TOKENIZER_CONFIG
from tokengraft.vocab.probing import cuts, marked_words, probes, splitter, whole_words
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.tokenizer_json import Document, is_byte_level, model_type, piece_bytes, steps

_MARK_AFTER_LETTER = regex.compile(r"\p{L}\p{M}")
_UNCHECKED = "Its ids there are unchecked"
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


def changed_steps(subject: Subject, expected: Document, lines: Sequence[str]) -> Finding:
    """The texts that get other ids than the same pieces give under the expected normalizer and pre-tokenizer."""
    tokenize, theirs, ours = subject.tokens.tokenizer.model.tokenize, splitter(expected), splitter(subject.document)

    def ids(parts: list[str]) -> list[int]:
        return [token.id for part in parts for token in tokenize(part)]

    ways = ((text, cuts(theirs, text), cuts(ours, text)) for text in [*probes(), *marked_words(), *lines])
    differing = [text for text, old, new in ways if old != new and ids(old) != ids(new)]
    changes = " and ".join(_step_changes(expected, subject.document))
    return Finding(f"{JSON} {changes}, so some text gets other ids", _SAVED, differing)


def cut_pieces(subject: Subject, new: Collection[str]) -> Iterator[Finding]:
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


def auto_tokenizer(subject: Subject, lines: Sequence[str]) -> Iterator[Finding]:
    """It is given a copy of the tokenizer's files, so it fetches nothing and finds no code to run."""
    from transformers import AutoTokenizer, logging

    tokens, verbosity = subject.tokens, logging.get_verbosity()
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch:
        for name, content in subject.files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            # Whether files may start with a BOM is not in question here.
            Path(scratch, name).write_bytes(content.removeprefix(b"\xef\xbb\xbf"))
        logging.set_verbosity_error()
        try:
            loaded = AutoTokenizer.from_pretrained(scratch, trust_remote_code=False, local_files_only=True)
            plain = [line for language, some in sample_lines().items() if language != "Code" for line in some]
            plain += _joined_texts(subject)
            texts = [*plain, *probes(), *sample_lines()["Code"], *lines]
            theirs = [loaded.encode(text, add_special_tokens=False) for text in texts]
        except Exception as error:  # of any type, from any of its classes
            cause = str(error).replace(scratch, "DIR").strip().split("\n")[0][:200] or type(error).__name__
            yield Finding(f"AutoTokenizer cannot load it ({cause})", _UNCHECKED, fatal=False)
            return
        finally:
            logging.set_verbosity(verbosity)
    differing = [text for text, ours, other in zip(texts, tokens.encode(texts), theirs, strict=True) if ours != other]
    cause = f"AutoTokenizer loads a {type(loaded).__name__}, which gives other ids than {JSON}"
    remedy = f"Add {json.dumps({'tokenizer_class': GENERIC_CLASS, 'auto_map': OWN_FILE_MAP})} to {TOKENIZER_CONFIG}"
    grave = set(plain)
    yield Finding(f"{cause} on plain text", remedy, [text for text in differing if text in grave])
    yield Finding(
        f"{cause} on some text",
        "Published models differ too, on spaces and digits",
        [text for text in differing if text not in grave],
        fatal=False,
    )


def _joined_texts(subject: Subject) -> list[str]:
    """The texts of pieces that only a split pattern with marks joined can give."""
    if not is_byte_level(subject.document) or not whole_words(subject.document):
        return []
    texts = (piece_bytes(piece).decode(errors="ignore") for piece in subject.tokens.pieces.values())
    return list(filter(_MARK_AFTER_LETTER.search, texts))[:2000]
