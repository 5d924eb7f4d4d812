"""Trimming's promises, checked on the files themselves, with none of the reasoning that chose the pieces."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tokengraft.errors import Faults
from tokengraft.trim.base import KeptScripts, TrimBase, last_fixed_id
from tokengraft.vocab.configs import vocab_size
from tokengraft.vocab.names import CONFIG
from tokengraft.vocab.numbering import ids_in, value_at
from tokengraft.vocab.scripts import sample_lines
from tokengraft.vocab.tokenizer_json import Document, unknown_id


@dataclass
class Promises:
    base: TrimBase
    result: TrimBase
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

    def _follows(self, role: str, old: int, now: int) -> bool:
        if role == "size":
            return now == sum(i < old for i in self.kept)
        if role == "offset" and any(self._new_ids.get(i) != now + i - old for i in range(old, self.base.rows)):
            return False
        if 0 <= old < self.base.rows:
            return now == self._new_ids.get(old)
        return now in (old, old - self.base.rows + len(self.kept))

    def _is_true_copy(self, was: Document, now: Document) -> bool:
        """Of a map from token to id, or from id to token."""
        entries = ((i, token) if type(i) is int else (int(token), i) for token, i in now.items())
        old = ((self.kept[i] if i < len(self.kept) else None, token) for i, token in entries)
        return all(was.get(token) == i or was.get(str(i)) == token for i, token in old)

    def _stray_values(self) -> Iterator[str]:
        for value in self.base.numbering.with_role("id", "offset", "size", "copy"):
            with suppress(LookupError, TypeError):  # a setting that was removed points nowhere
                was, now = (value_at(side.configs[value.file], value.place) for side in (self.base, self.result))
                if value.role == "copy":
                    if now and not self._is_true_copy(was, now):
                        yield f"{value.key} in {value.file}"
                elif value.key != "added_tokens_decoder":  # transformers writes it anew, so it is checked by token
                    for n, pair in enumerate(zip(value.numbers, ids_in(value.place[-1], now), strict=False)):
                        if not self._follows(value.role, *pair):
                            key = f"{value.key}.{n}" if isinstance(now, list) else value.key
                            yield f"{key} in {value.file}"

    def _stray_numbers(self) -> Iterator[str]:
        yield from self._stray_values()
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

    def text_faults(self, keep: Sequence[str] = (), probes: Sequence[str] = ()) -> Faults:
        """`keep` is text that must split as before, and `probes` is any text."""
        probes = [*probes, *(line for lines in sample_lines().values() for line in lines)]
        found = {
            "kept text splits otherwise": list(dict.fromkeys(self._split_otherwise(keep, probes))),
            "text in a kept script became unreadable": list(dict.fromkeys(self._unreadable(probes))),
        }
        return {fault: examples for fault, examples in found.items() if examples}

    def faults(self, keep: Sequence[str] = (), probes: Sequence[str] = ()) -> Faults:
        if misplaced := list(self._misplaced()):
            return {"tokens are not where the id map puts them": misplaced}
        fixed = min(last_fixed_id(self.base.config), self.base.tokens.size - 1)
        found = {
            "special or added tokens were dropped": [
                self.base.pieces[i] for i in sorted(self.base.special) if i not in self._new_ids
            ],
            "ids given by number do not follow their tokens": list(dict.fromkeys(self._stray_numbers())),
            "kept pieces can no longer be produced": list(self._no_longer_made()),
        }
        if self._new_ids.get(fixed) != fixed:
            found["an id moved that the model's code relies on, as positions may on the padding id"] = [f"id {fixed}"]
        return {fault: examples for fault, examples in found.items() if examples} | self.text_faults(keep, probes)
