"""New pieces for a BPE vocabulary. Each ranks below all before it, so it only ever joins what those leave.

Other orders than the greedy one are tried, and the tokens that each saves are counted exactly.
Text is spelled with one letter for each token of the base, so a model of the new pieces alone encodes it. A change
can affect only the words that contain its pieces, and changes that share no word are tried in one native call.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate, chain, islice, pairwise

import numpy as np
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokengraft.adapt.learn.constraints import PieceConstraints
from tokengraft.adapt.learn.greedy import Merge, TokenRow, greedy_merges
from tokengraft.adapt.learn.overlaps import words_containing
from tokengraft.adapt.learn.pre_tokens import PreTokenCounts, character_gains, codes_of, subsample, with_characters
from tokengraft.progress import working
from tokengraft.vocab.kinds.sentencepiece import PieceType
from tokengraft.vocab.merging import Merger, with_merge_tree
from tokengraft.vocab.vocabulary import Ids, Scored, Vocabulary

Change = Mapping[str, float]  # new scores
PROHIBITIVE = 2**40  # the count of a piece's own text, so that no change pays which leaves a piece dead
_MAX_BATCHES = 64
_PIECES_LOADED = 400_000  # by all the batches of one attempt, since each loads the whole model
_FIRST_LETTER = 0x10000  # no character from here on means anything to SentencePiece
_LONG_WORD = 8  # tokens, on average. In longer words more merges conflict, and more rounds pay
_WORK_PER_ROUND = 3.5  # a round may encode the text this many times over
_RANK_STEP = 0.125  # exact in float32 at any rank that a vocabulary can have
DISPLACES = False  # the base's pieces still form, as parts of the new ones
_MOST_REORDERED = 20_000  # with more pieces most words are whole, and another order saves about 0.1% or less
_TOKENS_PER_SLOT = 150  # of distinct words, to refine on: more gave nothing


def as_letter(i: int) -> str:
    return chr(_FIRST_LETTER + i)


def as_words(encoded: TokenRow, pieces: Iterable[str], limit: int) -> dict[str, int]:
    """About `limit` tokens as letters, in words with counts. They are cut where none of the pieces spans the gap."""
    letters, inner = encoded.ids + _FIRST_LETTER, codes_of("\n".join(pieces)).astype(np.int64)
    pairs, spanned = np.roll(letters, 1) << 21 | letters, np.unique(np.roll(inner, 1) << 21 | inner)
    joined = spanned.take(np.searchsorted(spanned, pairs), mode="clip") == pairs  # np.isin would sort all the text
    inside = joined | np.roll(joined, -1)
    starts = np.flatnonzero(~joined[inside])
    text = np.insert(letters[inside], starts[1:], ord("\n")).astype("<u4").tobytes().decode("utf-32-le")
    totals: dict[str, int] = {}
    for word, weight in zip(text.split("\n"), encoded.weights[inside][starts].tolist(), strict=False):
        totals[word] = totals.get(word, 0) + weight
    counts = subsample(np.fromiter(map(len, totals), np.int64), np.fromiter(totals.values(), np.int64), limit)
    return {word: count for word, count in zip(totals, counts.tolist(), strict=True) if count}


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


def _conflict(word: str, sizes: list[int], scores: Mapping[str, float]) -> tuple[str, ...] | None:
    """The first merge that crosses a cut of the shortest spelling, then the merges that would have forestalled it."""
    cuts, parts = set(accumulate(sizes)), list(word)
    wrong: tuple[str, int, int] | None = None
    steps: list[tuple[str, int, int]] = []
    while True:
        best, middle = None, 0
        for i in range(len(parts) - 1):
            middle += len(parts[i])
            score = scores.get(parts[i] + parts[i + 1])
            if score is not None and (best is None or score > best[0]) and not (wrong and middle in cuts):
                best = score, i, middle
        if best is None:
            return None
        _, i, middle = best
        step = piece, start, end = parts[i] + parts[i + 1], middle - len(parts[i]), middle + len(parts[i + 1])
        if middle in cuts:
            wrong = step
            continue
        if wrong:
            steps.append(step)
            if start < wrong[2] and end > wrong[1]:
                return wrong[0], *(made for made, left, right in steps if left >= start and right <= end)
        parts[i : i + 2] = [piece]


def _reorder(trials: Trials) -> None:
    """Where one merge spoils a shorter spelling, try its rivals before it, and it after them."""
    scores = trials.scores
    votes: Counter[tuple[str, ...]] = Counter()
    for word, sizes, count in trials.suboptimal():
        if conflict := _conflict(word, sizes, scores):
            votes[conflict] += count
    worth: list[tuple[float, int, dict[str, float]]] = []
    for (wrong, *rivals), vote in votes.items():
        if late := [piece for piece in rivals if scores[piece] <= scores[wrong]]:
            raised = {piece: scores[wrong] + _RANK_STEP * (len(late) - place) for place, piece in enumerate(late)}
            for change in (raised, {wrong: min(scores[piece] for piece in late) - _RANK_STEP}):
                work = sum(len(trials.containing[piece]) for piece in change)
                worth.append((vote / work, work, change))
    worth.sort(key=lambda entry: -entry[0])
    affordable = np.searchsorted(np.cumsum([work for _, work, _ in worth]), _WORK_PER_ROUND * len(trials.words))
    # Ties would leave the order to chance, so no two changes give the same score.
    taken = set(scores.values())
    changes = [{piece: _distinct(score, taken) for piece, score in change.items()} for *_, change in worth[:affordable]]
    trials.attempt(changes)


def _distinct(score: float, taken: set[float]) -> float:
    while score in taken:
        score = float(np.nextafter(np.float32(score), np.float32(np.inf)))
    taken.add(score)
    return score


def refine(words: Mapping[str, int], pieces: Iterable[str]) -> dict[str, float]:
    """Scores for the pieces, which are given in merge order and spelled in base tokens."""
    trials = Trials(words, {piece: -float(rank) for rank, piece in enumerate(pieces, 1)})
    rounds = 4 if sum(map(len, words)) > _LONG_WORD * len(words) else 2
    with working("Reordering the merges") as advance:
        for _ in range(rounds):
            _reorder(trials)
            advance(0)
    return trials.scores


def _scored(merger: Merger, pieces: Iterable[str]) -> list[Scored]:
    return [Scored(piece, merger.added[piece]) for piece in pieces]


def _build(
    vocabulary: Vocabulary, merger: Merger, piece: str, constraints: PieceConstraints, ranks: Mapping[str, int]
) -> None:
    """Add a piece with the characters and steps that lead to it, preferring steps that `ranks` lists early."""
    letters = [char for char in dict.fromkeys(piece) if char not in vocabulary.ids and char not in merger.added]
    if piece in vocabulary.ids or piece in merger.added or not all(map(constraints.allows, [piece, *letters])):
        return
    before = len(merger.added)
    for char in letters:
        merger.add(char)
    while len(parts := merger.split(piece)) > 1:
        joins = [left + right for left, right in pairwise(parts) if constraints.allows_merge(left, right)]
        joins = [join for join in joins if join not in vocabulary.ids]
        if not joins:
            while len(merger.added) > before:
                merger.added.popitem()
            return
        merger.add(min(joins, key=lambda join: ranks.get(join, len(ranks))))


def adopt(vocabulary: Vocabulary, pieces: list[str], slots: int, constraints: PieceConstraints) -> list[Scored]:
    """As many of these as fit, in order, each with what it is built from."""
    merger, ranks = vocabulary.merger(), {piece: rank for rank, piece in enumerate(pieces)}
    for piece in pieces:
        if len(merger.added) >= slots:
            break
        _build(vocabulary, merger, piece, constraints, ranks)
    return _scored(merger, islice(merger.added, slots))


def _ranked(characters: Mapping[str, int], merges: list[Merge], slots: int) -> list[str]:
    """The characters and joins that save most, each after its parts."""
    # A merge saves one token each time that it happens, also where a later merge swallows it.
    gains = {**characters, **{merge.piece: merge.saving + merge.prior for merge in merges}}
    parts: dict[str, tuple[str, ...]] = {merge.piece: (merge.left, merge.right) for merge in merges}
    if characters:  # the base can have a piece without having all of its characters
        halves = {half for pair in parts.values() for half in pair}
        parts |= {half: tuple(half) for half in halves if len(half) > 1 and half not in parts}
    best = sorted((piece for piece in gains if gains[piece] > 0), key=lambda piece: -gains[piece])
    return [piece for piece in with_merge_tree(best, parts) if piece in gains][:slots]


def _reordered(alphabet: Vocabulary, encoded: TokenRow, merges: list[Merge], chosen: set[str]) -> list[str]:
    """The chosen joins, in the order in which they are to merge."""
    if len(chosen) > _MOST_REORDERED:
        return list(dict.fromkeys(merge.piece for merge in merges if merge.piece in chosen))
    spelling: dict[str, str] = {}  # each join in the alphabet's tokens, one letter for each
    for merge in merges:
        spelling[merge.piece] = "".join(spelling.get(half) or as_letter(alphabet.ids[half]) for half in merge[:2])
    joins = {spelled: piece for piece, spelled in spelling.items() if piece in chosen}
    if not joins:
        return []
    scores = refine(as_words(encoded, joins, _TOKENS_PER_SLOT * len(chosen) + 100_000), joins)
    return [joins[spelled] for spelled in sorted(scores, key=lambda spelled: -scores[spelled])]


def learn(
    vocabulary: Vocabulary, pre_tokens: PreTokenCounts, slots: int, constraints: PieceConstraints
) -> list[Scored]:
    """The pieces that save most on the pre-tokens, best first, and none before a piece that it is built from."""
    characters = character_gains(vocabulary, pre_tokens, constraints)
    alphabet = with_characters(vocabulary, characters)
    encoded = TokenRow.of(alphabet, pre_tokens)

    def allows(left: str, right: str) -> bool:
        return left + right not in alphabet.ids and constraints.allows_merge(left, right)

    merges = greedy_merges(alphabet.pieces, encoded, slots, allows)
    ranked = _ranked(characters, merges, slots)
    merger = vocabulary.merger()
    for piece in [*filter(characters.__contains__, ranked), *_reordered(alphabet, encoded, merges, set(ranked))]:
        merger.add(piece)
    trees = merger.trees(ranked)
    whole = (piece for piece in with_merge_tree(filter(trees.__contains__, ranked), trees) if piece in merger.added)
    return _scored(merger, whole)
