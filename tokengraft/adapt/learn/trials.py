"""Trying changes to a BPE vocabulary's new pieces, and counting exactly how many tokens each saves.

Text is spelled with one letter for each token of the base, so a model of the new pieces alone encodes it. A change
can affect only the words that contain its pieces, and changes that share no word are tried in one native call.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokengraft.adapt.learn.greedy import Encoded
from tokengraft.adapt.learn.pre_tokens import subsample
from tokengraft.vocab.sentencepiece import PieceType
from tokengraft.vocab.vocabulary import Ids

Change = Mapping[str, float]  # new scores
PROHIBITIVE = 2**40  # the count of a piece's own text, so that no change pays which leaves a piece dead
_MAX_BATCHES = 64
_PIECES_LOADED = 400_000  # by all the batches of one attempt, since each loads the whole model
_FIRST_LETTER = 0x10000  # no character from here on means anything to SentencePiece


def as_letter(i: int) -> str:
    return chr(_FIRST_LETTER + i)


def as_words(encoded: Encoded, pieces: Iterable[str], limit: int) -> dict[str, int]:
    """About `limit` tokens as letters, in words with counts. They are cut where none of the pieces spans the gap."""
    letters, inner = encoded.ids + _FIRST_LETTER, codes_of("\n".join(pieces))
    joined = np.isin(np.roll(letters, 1) << 21 | letters, np.roll(inner, 1) << 21 | inner)
    inside = joined | np.roll(joined, -1)
    starts = np.flatnonzero(~joined[inside])
    text = np.insert(letters[inside], starts[1:], ord("\n")).astype("<u4").tobytes().decode("utf-32-le")
    totals: dict[str, int] = {}
    for word, weight in zip(text.split("\n"), encoded.weights[inside][starts].tolist(), strict=False):
        totals[word] = totals.get(word, 0) + weight
    counts = subsample(np.fromiter(map(len, totals), np.int64), np.fromiter(totals.values(), np.int64), limit)
    return {word: count for word, count in zip(totals, counts.tolist(), strict=True) if count}


def codes_of(text: str) -> Ids:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.int64)


def occurrences(pieces: Sequence[str], letters: Ids) -> Iterator[tuple[Ids, Ids]]:
    """For each length from 1 up, the pieces that occur and where they start. It walks a trie from every place."""
    at, states = np.arange(len(letters)), np.zeros(len(letters), np.int64)
    numbers, index = {"": 0}, {piece: i for i, piece in enumerate(pieces)}
    for size in range(1, max(map(len, pieces), default=0) + 1):
        pieces = [piece for piece in pieces if len(piece) >= size]
        edges = {numbers[piece[: size - 1]] << 21 | ord(piece[size - 1]): piece[:size] for piece in pieces}
        keys = np.array(sorted(edges))
        numbers = {edges[key]: number for number, key in enumerate(keys.tolist())}
        steps = states << 21 | letters[at + size - 1]
        states = np.searchsorted(keys, steps) % len(keys)
        matched = keys[states] == steps
        at, states = at[matched], states[matched]
        found = np.array([index.get(prefix, -1) for prefix in numbers])[states]
        yield found[found >= 0], at[found >= 0]


def words_containing(pieces: Sequence[str], words: Sequence[str]) -> dict[str, Ids]:
    letters = codes_of("\n".join(words) + "\n")
    word_at = np.cumsum(letters == ord("\n"))
    pairs = np.sort(np.concatenate([found * len(words) + word_at[at] for found, at in occurrences(pieces, letters)]))
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    bounds, numbers = np.searchsorted(pairs, np.arange(len(pieces) + 1) * len(words)).tolist(), pairs % len(words)
    return {piece: numbers[start:end] for piece, start, end in zip(pieces, bounds, bounds[1:], strict=False)}


class Trials:
    def __init__(self, words: Mapping[str, int], scores: Mapping[str, float]) -> None:
        self.scores = dict(scores)
        self.words = [*scores, *words]
        self.counts = np.array([PROHIBITIVE] * len(scores) + list(words.values()), np.int64)
        self._ids = {piece: i for i, piece in enumerate(scores)}  # also the place of its own text among the words
        self._model = self._new_model(TrainerSpec.BPE, scores)

    @cached_property
    def containing(self) -> dict[str, Ids]:
        return words_containing(list(self._ids), self.words)

    @cached_property
    def lengths(self) -> Ids:
        return self._encode(self._model, self.words)[1]

    def _new_model(self, kind: "TrainerSpec.ModelType.ValueType", scores: Mapping[str, float]) -> ModelProto:
        model = ModelProto()
        model.trainer_spec.model_type = kind
        model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
        for piece, score in scores.items():
            model.pieces.add(piece=piece, score=score)
        for code in np.flatnonzero(np.bincount(codes_of("".join(self.words)))).tolist():
            model.pieces.add(piece=chr(code), score=-1)
        model.pieces.add(piece="<unk>", type=PieceType.UNKNOWN)
        return model

    @staticmethod
    def _encode(model: ModelProto, words: list[str]) -> tuple[list[list[int]], Ids]:
        encoded = SentencePieceProcessor.from_proto(model.SerializeToString()).encode(words)
        return encoded, np.fromiter(map(len, encoded), np.int64, len(words))

    def _write(self, change: Change) -> None:
        for piece, score in change.items():
            self._model.pieces[self._ids[piece]].score = score

    def usage(self) -> dict[str, int]:
        """How often each piece is a token of the text."""
        first = len(self._ids)
        encoded, lengths = self._encode(self._model, self.words[first:])
        ids = np.fromiter(chain.from_iterable(encoded), np.int64, lengths.sum())
        uses = np.bincount(ids, np.repeat(self.counts[first:], lengths), first).tolist()
        return {piece: int(uses[self._ids[piece]]) for piece in self.scores}

    def suboptimal(self) -> Iterable[tuple[str, list[int], int]]:
        """Each word that the pieces could spell in fewer tokens, with the sizes of those and its count."""
        model = self._new_model(TrainerSpec.UNIGRAM, dict.fromkeys(self.scores, -1))
        sizes = [len(entry.piece) for entry in model.pieces]
        long = np.flatnonzero(self.lengths > 1)
        shortest, lengths = self._encode(model, [self.words[i] for i in long.tolist()])
        for place in np.flatnonzero(lengths < self.lengths[long]).tolist():
            yield self.words[long[place]], [sizes[i] for i in shortest[place]], int(self.counts[long[place]])

    def attempt(self, changes: Iterable[Change]) -> None:
        """Keep each change that saves tokens. Those that overlap too many others are skipped."""
        before = self.lengths
        most = min(_MAX_BATCHES, max(8, _PIECES_LOADED // len(self._model.pieces)))
        batches: list[list[tuple[Change, Ids]]] = [[] for _ in range(most)]
        taken = np.zeros(len(self.words), np.uint64)  # a bit for each batch that has the word
        for change in changes:
            lists = [self.containing[piece] for piece in change]
            affected = lists[0] if len(lists) == 1 else np.unique(np.concatenate(lists))
            busy = int(np.bitwise_or.reduce(taken[affected]))
            if (free := (~busy & (busy + 1)).bit_length() - 1) < most:
                taken[affected] |= np.uint64(1 << free)
                batches[free].append((change, affected))
        for batch in filter(None, batches):
            for change, _ in batch:
                self._write(change)
            words = np.concatenate([affected for _, affected in batch])
            lengths = self._encode(self._model, [self.words[i] for i in words.tolist()])[1]
            ends = np.cumsum([len(affected) for _, affected in batch])
            for (change, affected), after in zip(batch, np.split(lengths, ends[:-1]), strict=True):
                if (after - before[affected]) @ self.counts[affected] < 0:
                    before[affected] = after
                    self.scores.update(change)
                else:
                    self._write({piece: self.scores[piece] for piece in change})
