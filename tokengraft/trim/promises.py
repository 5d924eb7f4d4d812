"""Trimming's promises, checked on the files themselves, with none of the reasoning that chose the pieces."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tokengraft.trim.numbering import position_offset
from tokengraft.trim.original import Original
from tokengraft.trim.scripts import KeptScripts
from tokengraft.vocab.configs import vocab_size
from tokengraft.vocab.names import CONFIG
from tokengraft.vocab.numbering import config_places, value_at
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.tokenizer_json import unknown_id
from tokengraft.vocab.vocabulary import Faults


@dataclass
class Promises:
    base: Original
    result: Original
    kept: Sequence[int]
    scripts: Sequence[str]  # in which nothing may become unreadable
    whole_scripts: Sequence[str]  # in which any text must split as before

    @cached_property
    def _new_ids(self) -> dict[int, int]:
        return {old: new for new, old in enumerate(self.kept)}

    @cached_property
    def _dropped(self) -> list[str]:
        """The text of each dropped piece, which is where a fault would show."""
        return [text for i, text in self.base.texts.items() if i not in self._new_ids and "\ufffd" not in text]

    def _misplaced(self) -> Iterator[str]:
        old, new, tokenizer = self.base.pieces, self.result.pieces, self.result.tokens.tokenizer
        yield from (new.get(i, f"id {i}") for i, was in enumerate(self.kept) if new.get(i) != old.get(was))
        yield from (piece for i, piece in new.items() if i >= len(self.kept))
        # The library numbers added tokens itself, whatever the file says.
        for token in self.base.document.get("added_tokens") or []:
            was = self.base.tokens.tokenizer.token_to_id(token["content"])
            if tokenizer.token_to_id(token["content"]) != self._new_ids.get(was, -1):
                yield token["content"]

    def _stray_numbers(self) -> Iterator[str]:
        for name, config in self.base.configs.items():
            for place in config_places(config, self.base.tokens.size):
                old = value_at(config, place)
                with suppress(LookupError, TypeError):  # a setting that was removed points nowhere
                    now = value_at(self.result.configs[name], place)
                    if now is not None and now != (self._new_ids.get(old) if 0 <= old < self.base.rows else old):
                        yield f"{'.'.join(map(str, place))} in {name}"
        declared = ((token, self.result.pieces[token.id]) for token in self.result.tokens.declared)
        known = {token.content: self.base.pieces[token.id] for token in self.base.tokens.declared}
        yield from (f"{t.content} in {t.file}" for t, piece in declared if piece != known.get(t.content, piece))
        framed = [side.tokens.tokenizer.encode("", "").ids for side in (self.base, self.result)]
        if [self._new_ids.get(i) for i in framed[0]] != framed[1]:
            yield "the post-processor"
        old_padding, padding = (side.document.get("padding") for side in (self.base, self.result))
        if old_padding and padding and padding["pad_id"] != self._new_ids.get(old_padding["pad_id"]):
            yield "the padding"
        if (size := vocab_size(self.result.configs.get(CONFIG, {}))) and size > len(self.kept):
            yield f"vocab_size in {CONFIG}"

    def _normalized(self, line: str) -> str:
        normalizer = self.base.tokens.tokenizer.normalizer
        return normalizer.normalize_str(line) if normalizer else line

    def _split_otherwise(self, keep: Sequence[str], probes: Sequence[str]) -> Iterator[str]:
        """A probe counts if it is in the whole scripts, or if every one of its pieces was kept."""
        scripts, unknown = KeptScripts(self.whole_scripts), unknown_id(self.base.document)
        lost = [text for text in self._dropped if scripts.holds(text)] if self.whole_scripts else []
        lines = [*keep, *probes, *lost]
        for before, after in zip(self.base.runtimes, self.result.runtimes, strict=False):
            for n, (line, old, new) in enumerate(zip(lines, before(lines), after(lines), strict=True)):
                if (expected := list(map(self._new_ids.get, old))) != new and (
                    n < len(keep)
                    or (None not in expected and unknown not in old)
                    or (self.whole_scripts and scripts.holds(self._normalized(line)))
                ):
                    yield line

    def _no_longer_made(self) -> Iterator[str]:
        """Kept pieces that BPE has lost its way to."""
        before, after = (side.tokens.tokenizer.model.tokenize for side in (self.base, self.result))
        for piece in map(self.result.pieces.__getitem__, self.result.texts if self.base.algorithm == "BPE" else ()):
            word = piece.removesuffix(self.base.suffix)
            if [token.value for token in after(word)] != [piece] == [token.value for token in before(word)]:
                yield piece

    def _unreadable(self, probes: Sequence[str]) -> Iterator[str]:
        if self.base.byte_level:  # a missing byte is skipped without a trace
            yield from (piece for piece in self.base.ids if len(piece) == 1 and piece not in self.result.ids)
            return
        scripts, texts = KeptScripts(self.scripts), [*self._dropped, *probes]
        characters = sorted(filter(scripts.holds, set("".join(texts))))
        # With affixes, a character is spelt otherwise at the start of a word, inside it and at its end.
        words = [char * 3 for char in characters]
        old, new = unknown_id(self.base.document), unknown_id(self.result.document)
        for before, after in zip(self.base.runtimes, self.result.runtimes, strict=False):
            lacking = {word[0] for word, ids in zip(words, after(words), strict=True) if new in ids}
            suspects = [text for text in [*texts, *words] if not lacking.isdisjoint(text) and scripts.holds(text)]
            encoded = zip(suspects, before(suspects), after(suspects), strict=True)
            yield from (text for text, was, now in encoded if new in now and old not in was)

    def faults(self, keep: Sequence[str] = (), probes: Sequence[str] = ()) -> Faults:
        """`keep` is text that must split as before, and `probes` is any text."""
        if misplaced := list(self._misplaced()):
            return {"tokens are not where the id map puts them": misplaced}
        probes = [*probes, *(line for lines in sample_lines().values() for line in lines)]
        pad = position_offset(self.base.configs.get(CONFIG, {}))
        found = {
            "special or added tokens were dropped": [
                self.base.pieces[i] for i in sorted(self.base.special) if i not in self._new_ids
            ],
            "ids given by number do not follow their tokens": list(self._stray_numbers()),
            "the padding id moved, and positions count from it": [f"id {pad}"]
            * (self._new_ids.get(pad or 0) != (pad or 0)),
            "kept text splits otherwise": list(dict.fromkeys(self._split_otherwise(keep, probes))),
            "kept pieces can no longer be produced": list(self._no_longer_made()),
            "text in a kept script became unreadable": list(dict.fromkeys(self._unreadable(probes))),
        }
        return {fault: examples for fault, examples in found.items() if examples}
