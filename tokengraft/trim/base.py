"""The tokenizer to trim, of any kind. Ids are those of tokenizer.json, which are the model's rows."""

import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property

import regex
from jinja2 import Environment, TemplateSyntaxError
from tokenizers import Tokenizer
from tokenizers.normalizers import Lowercase

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import chat_templates, extra_rows, named_tokens
from tokengraft.vocab.export.bare import with_tokenizer_json
from tokengraft.vocab.kinds.bytelevel import OPEN_END
from tokengraft.vocab.load import load
from tokengraft.vocab.merging import Merger
from tokengraft.vocab.names import CONFIG, JSON, Files
from tokengraft.vocab.numbering import Numbering, Place, value_at
from tokengraft.vocab.scripts import SHARED, script_of
from tokengraft.vocab.tokenizer_json import (
    Document,
    is_byte_level,
    merge_pairs,
    model_type,
    piece_bytes,
    read_json,
    unknown_id,
)

_LEADING = 256  # special tokens below this keep their ids, since code relies on ones such as BERT's 100 to 103
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_ROLES = ("system", "user", "assistant", "tool", "System", "User", "Assistant")


@cache
def _decomposable() -> str:
    return "".join(filter(unicodedata.decomposition, map(chr, range(min(0x30000, sys.maxunicode)))))


class KeptScripts:
    def __init__(self, names: Iterable[str]) -> None:
        classes = "".join(rf"\p{{sc={name}}}" for name in (*names, "Common", "Inherited", "Unknown"))
        self._own, self.foreign = regex.compile(f"[{classes}]"), regex.compile(f"[^{classes}]")
        self._can_complete = cache(self._completes)

    def holds(self, text: str) -> bool:
        return not self.foreign.search(text)

    def holds_bytes(self, raw: bytes) -> bool:
        """Whether these bytes can occur in kept text. They may start and end inside a character."""
        lead = OPEN_END.search(raw)
        return self.holds(raw.decode(errors="ignore")) and (not lead or self._can_complete(lead[0]))

    def _completes(self, lead: bytes) -> bool:
        size = 2 if lead[0] < 0xE0 else 3 if lead[0] < 0xF0 else 4
        first = lead[0] & (0x7F >> size)
        for byte in lead[1:].ljust(size - 1, b"\x80"):
            first = first << 6 | byte & 0x3F
        points = range(first, min(first + 64 ** (size - len(lead)), sys.maxunicode + 1))
        return self._own.search("".join(map(chr, points))) is not None

    def borrowed(self, tokenizer: Tokenizer) -> set[str]:
        """Other scripts' letters that the normalizer makes of kept characters, as NFKC makes Greek μ of the sign µ."""
        if not tokenizer.normalizer:
            return set()
        return set(
            self.foreign.findall(tokenizer.normalizer.normalize_str(" ".join(self._own.findall(_decomposable()))))
        )


def _processor_places(processor: Document, place: Place) -> Iterator[Place]:
    yield from ((*place, role, 1) for role in ("cls", "sep") if role in processor)
    for name, token in processor.get("special_tokens", {}).items():
        yield from ((*place, "special_tokens", name, "ids", n) for n in range(len(token["ids"])))
    for n, inner in enumerate(processor.get("processors", [])):
        yield from _processor_places(inner, (*place, "processors", n))


def tokenizer_places(document: Document) -> Iterator[Place]:
    """In tokenizer.json, outside its model."""
    yield from (("added_tokens", n, "id") for n in range(len(document.get("added_tokens") or [])))
    if document.get("padding"):
        yield "padding", "pad_id"
    yield from _processor_places(document.get("post_processor") or {}, ("post_processor",))


def position_offset(config: Document) -> int | None:
    """The padding id, if the model may count positions from it, as RoBERTa and its kin do."""
    pad, positions = config.get("pad_token_id"), config.get("max_position_embeddings")
    rotary = any("rope" in key or "rotary" in key for key in config)
    return pad if type(pad) is int and type(positions) is int and 0 <= pad < positions and not rotary else None


def last_fixed_id(config: Document) -> int:
    """The highest id that the model's code has as a number. Grounding DINO's splits its prompt at `.` and `?`."""
    in_code = 1029 if config.get("model_type") in ("grounding-dino", "mm-grounding-dino") else 0
    return max(in_code, position_offset(config) or 0)


class TrimBase:
    def __init__(self, files: Files) -> None:
        self.files = with_tokenizer_json(files)
        self.tokens = tokens = load(self.files)
        self.document, self.algorithm = tokens.document, model_type(tokens.document)
        if self.algorithm not in ("BPE", "Unigram", "WordPiece"):
            raise TokengraftError(
                f"A {self.algorithm} tokenizer cannot spell the words that it would lose. "
                "Give a BPE, Unigram or WordPiece base."
            )
        model = self.document["model"]
        self.byte_level = is_byte_level(self.document)
        self.reads_any_text = self.byte_level or bool(model.get("byte_fallback"))
        self.prefix: str = model.get("continuing_subword_prefix") or ""
        self.suffix: str = model.get("end_of_word_suffix") or ""
        self.pieces = tokens.pieces
        self.ids = {piece: i for i, piece in self.pieces.items()}
        self.model = tokens.model if tokens.uses_sentencepiece else None
        self.numbering = Numbering(self.files, tokens.size, self.special)
        self.configs = self.numbering.configs
        self.config = self.configs.get(CONFIG, {})
        self.rows = max(tokens.size, self.numbering.stated + extra_rows(self.config))

    def check(self) -> None:
        """Refuse a folder whose files describe two vocabularies."""
        if self.model and self.tokens.model_file:
            _ = self.tokens.vocabulary  # refuses word and character models
            lacking = sum(piece not in self.ids for piece in self.model.ordinary_scores) - len(self.tokens.renamed)
            if self.algorithm.lower() != self.model.algorithm or lacking > 8:
                raise TokengraftError(
                    f"The base's {JSON} does not match its {self.tokens.model_file}. Remove the stale one of the two."
                )

    def as_read(self, lines: Sequence[str]) -> list[str]:
        """The lines as the model gets them. sentence-transformers may lowercase them before the tokenizer."""
        if not read_json(self.files, "sentence_bert_config.json").get("do_lower_case"):
            return list(lines)
        return list(map(Lowercase().normalize_str, lines))

    @property
    def kind(self) -> str:
        return "byte-level" if self.byte_level else self.algorithm.lower()

    def _bare(self, piece: str) -> str:
        return piece.removeprefix(self.prefix).removesuffix(self.suffix) or piece

    def _text(self, piece: str) -> str:
        bare = self._bare(piece)
        text = piece_bytes(bare).decode(errors="replace") if self.byte_level else bare.replace("▁", " ")
        return f" {text}" if self.prefix and not piece.startswith(self.prefix) else text

    @cached_property
    def special(self) -> set[int]:
        """Added, control, unknown and byte tokens."""
        found = {*self.tokens.added, unknown_id(self.document), *map(self.ids.get, named_tokens(self.files))}
        if self.model:
            found.update(
                self.ids.get(p) for p, plain in zip(self.model.pieces, self.model.ordinary, strict=True) if not plain
            )
        if self.document["model"].get("byte_fallback"):
            found.update(i for i, piece in self.pieces.items() if _BYTE.fullmatch(piece))
        return {i for i in found if i is not None}

    @cached_property
    def texts(self) -> dict[int, str]:
        """What each ordinary piece stands for, with a space before it if it starts a word."""
        return {i: self._text(self.pieces[i]) for i in sorted(self.pieces.keys() - self.special)}

    @cached_property
    def numbered(self) -> set[int]:
        """The ids that tokenizer.json or a config gives by number."""
        found = {value_at(self.document, place) for place in tokenizer_places(self.document)}
        found.update(i for value in self.numbering.with_role("id", "copy") for i in value.numbers)
        return {i for i in found if 0 <= i < self.rows}

    def _unmoved(self) -> range:
        leading = [i for i in self.special if i < min(_LEADING, self.tokens.size // 2)]
        # Most config classes default to ids 0 to 2.
        return range(min(self.tokens.size, max(2, last_fixed_id(self.config), *leading) + 1))

    def _counted(self) -> Iterator[int]:
        """The ids that the model finds by counting: from an offset, or from a `vocab_size` that ends before them."""
        for value in self.numbering.with_role("offset"):
            yield from range(max(0, min(value.numbers)), self.rows)
        if self.numbering.stated > self.tokens.size / 2:
            yield from range(self.numbering.stated, self.tokens.size)

    def _rows_without_tokens(self) -> range:
        """The matrix's rows past the last token, unless they only round its size up."""
        spare = range(self.tokens.size, self.rows)
        in_use = any(i in spare for i in self.numbered) or any(t not in self.ids for t in named_tokens(self.files))
        # Whisper's timestamps were once rows of this kind.
        return spare if in_use or (len(spare) > 512 and self.rows % 64 and not extra_rows(self.config)) else range(0)

    def _prompts(self) -> Iterator[str]:
        """The text that chat templates and task prefixes put around a user's own."""
        for template in chat_templates(self.files).values():
            yield from _ROLES
            with suppress(TemplateSyntaxError):
                for _, kind, value in Environment().lex(template):
                    if kind in ("data", "string"):
                        yield value if kind == "data" else value[1:-1].replace("\\n", "\n").replace("\\'", "'")
        for config in self.configs.values():
            for place, section, _ in self.numbering.sections(config):
                given = section.values() if place[-1:] == ("prompts",) else [section.get("prefix")]
                yield from (text for text in given if isinstance(text, str))

    @cached_property
    def fixed(self) -> set[int]:
        """The ids that stay whatever text is kept."""
        found = {*self.special, *self.numbered, *self._unmoved(), *self._counted(), *self._rows_without_tokens()}
        if self.byte_level:
            found.update(i for i in self.texts if len(self._bare(self.pieces[i])) == 1)
        if self.algorithm == "Unigram":
            # The scores of unknown characters and of user-defined pieces are worked out from these two.
            by_score = self.by_frequency
            found.update(by_score[:1] + by_score[-1:])
        if prompts := "\0".join(f" {text}\n\n \0 {text.lower()}" for text in dict.fromkeys(self._prompts())):
            found.update(i for i, text in self.texts.items() if text in prompts)
        return found

    @cached_property
    def by_frequency(self) -> list[int]:
        """The ordinary ids, commonest in the base's own training text first, as far as the vocabulary tells."""
        if self.algorithm == "Unigram":
            scored = self.document["model"]["vocab"]
            return sorted(self.texts, key=lambda i: -scored[i][1])
        ranks = {piece: rank for rank, piece in enumerate(self._merges)}
        return sorted(self.texts, key=lambda i: ranks.get(self.pieces[i], i))

    def within(self, scripts: KeptScripts) -> set[int]:
        """The ordinary ids that can occur in text of these scripts."""
        if self.byte_level:
            return {i for i in self.texts if scripts.holds_bytes(piece_bytes(self._bare(self.pieces[i])))}
        return {i for i, text in self.texts.items() if scripts.holds(text)}

    def borrowing(self, scripts: KeptScripts) -> set[int]:
        """The ids that would be within these scripts but for one borrowed letter, such as `▁μg`."""
        borrowed = scripts.borrowed(self.tokens.tokenizer)
        near = ((i, scripts.foreign.findall(text)) for i, text in self.texts.items() if not borrowed.isdisjoint(text))
        return {i for i, letters in near if len(letters) == 1}

    def alphabet(self, scripts: KeptScripts, candidates: Iterable[int]) -> Iterator[int]:
        """The candidates that are single characters, or the only way to write one."""
        for i in candidates:
            piece, text = self.pieces[i], self.texts[i]
            if self.byte_level:  # a model with byte fallback has hardly seen its bytes, but this kind has
                if len(text) == 1 and script_of(text) != SHARED and scripts.holds(text):
                    yield i
            elif len(self._bare(piece)) == 1 or not all(map(self.ids.__contains__, self._letters(piece))):
                yield i

    def _letters(self, piece: str) -> list[str]:
        """The pieces that spell this one a character at a time."""
        letters = [self.prefix + char for char in self._bare(piece)]
        if not piece.startswith(self.prefix):
            letters[0] = letters[0].removeprefix(self.prefix)
        if piece.endswith(self.suffix):
            letters[-1] += self.suffix
        return letters

    def joined(self, left: str, right: str) -> str:
        return left + right.removeprefix(self.prefix)

    @cached_property
    def _merges(self) -> dict[str, list[str]]:
        """The halves of every merge that makes a piece."""
        merges = defaultdict[str, list[str]](list)
        if self.algorithm == "BPE":
            for left, right in merge_pairs(self.document["model"]):
                merges[self.joined(left, right)] += left, right
        return dict(merges)

    @cached_property
    def _mergers(self) -> list[tuple[Merger, dict[str, tuple[str, ...]]]]:
        """One for each runtime, since they break ties differently, with the halves that it has found so far."""
        ranks = {pair: -float(rank) for rank, pair in enumerate(merge_pairs(self.document["model"]))}
        mergers = [
            Merger(lambda left, right: ranks.get((left, right)), 0),
            *([self.model.merger()] if self.model else []),
        ]
        return [(merger, {}) for merger in mergers]

    def _parts(self, piece: str) -> Sequence[str]:
        if self.algorithm != "BPE":
            return self._letters(piece)
        listed = self._merges.get(piece, [])
        if self.prefix or self.suffix or (len(listed) <= 2 and not self.model):
            return listed
        # Of the many merges that could make it, only one ever does.
        for merger, tree in self._mergers:
            if piece not in tree:
                merger.split(piece, tree)
        return [half for _, tree in self._mergers for half in tree.get(piece, ())]

    def with_parts(self, ids: Iterable[int], have: Container[int] = ()) -> set[int]:
        """These ids and all that they are built from, other than those in `have`."""
        found: set[int] = set()
        waiting = list(ids)
        while waiting:
            if (i := waiting.pop()) not in found and i not in have:
                found.add(i)
                if i in self.texts:
                    waiting += (self.ids[part] for part in self._parts(self.pieces[i]) if part in self.ids)
        return found

    @cached_property
    def runtimes(self) -> list[Callable[[list[str]], list[list[int]]]]:
        """tokenizer.json's encoding, and SentencePiece's in the same ids. They differ on some spaces and marks."""
        if not (model := self.model):
            return [self.tokens.encode]
        rows = [self.ids.get(piece, 0) for piece in model.pieces]
        return [self.tokens.encode, lambda lines: [[rows[i] for i in ids] for ids in model.encode(lines)]]
