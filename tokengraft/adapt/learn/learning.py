"""From a base and a counted corpus to the pieces worth adding."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tokengraft.adapt.learn import bpe, unigram, wordpiece
from tokengraft.adapt.learn.budget import (
    TOO_RARE,
    TRIAL_CHARACTERS,
    corpus_budget,
    corpus_decides,
    count_pieces,
    frequent_pieces,
)
from tokengraft.adapt.learn.constraints import (
    PieceConstraints,
    ids_in,
    put_terms_first,
    read_notes,
    term_pieces,
    without_keep_changes,
)
from tokengraft.adapt.learn.languages import choose_scripts, floor_of, language_of
from tokengraft.adapt.learn.overlaps import find_overlaps
from tokengraft.adapt.learn.phrases import ceiling_of, count_phrases, line_break_notes, sample_for, with_phrases
from tokengraft.adapt.learn.pre_tokens import WEIGHT, PreTokenCounts, count_pre_tokens, words_for, words_with
from tokengraft.adapt.learn.reading import joiner_notes, normalizer_notes, unbuildable_note, unknown_shares
from tokengraft.adapt.learn.trained import Metadata, TrainedPieces
from tokengraft.corpus.stages import CountedCorpus
from tokengraft.corpus.threads import release_memory
from tokengraft.errors import NothingToLearnError
from tokengraft.metrics.models import RARE_BELOW
from tokengraft.progress import working
from tokengraft.settings import Goal
from tokengraft.vocab.scripts import UNSPACED, matcher, scripts_in
from tokengraft.vocab.slots import Slots, no_slots_error
from tokengraft.vocab.vocabulary import Scored, Vocabulary, count_parts

LEARNERS: dict[str, ModuleType] = {"bpe": bpe, "unigram": unigram, "wordpiece": wordpiece}
# In the target's own script, a piece used less than once in so many characters is one that the corpus can spare.
_SPARED_BELOW = 1_000_000
_DAMPING = 0.9
_SPARE = 0.05  # where ids are ranks, some pieces fit no id, and these take their place


def _replaced_usage(vocabulary: Vocabulary, replaced: Sequence[str], corpus: CountedCorpus) -> dict[int, int]:
    """How often the corpus uses the pieces that hold a replaced character, those too rare to learn included."""
    holds = matcher(own=replaced).search
    words = words_with(corpus, matcher(own=replaced))
    rare = [dropped for dropped in corpus.summary.dropped if holds(dropped.character)]
    texts = vocabulary.normalize(words.texts + [dropped.character for dropped in rare])
    counts = words.counts.tolist() + [dropped.count for dropped in rare]
    if not texts:
        return {}
    usage = PreTokenCounts.of(count_parts(texts, counts, vocabulary.pre_tokens)).usage(vocabulary)
    return {i: count for i, count in enumerate(usage.tolist()) if count and holds(vocabulary.texts[i])}


class _Room:
    """The ids that new pieces may take. It keeps `usage` and `needed` of the metadata up to date."""

    def __init__(
        self, base: Vocabulary, corpus: CountedCorpus, goal: Goal, metadata: Metadata, pinned: set[int]
    ) -> None:
        self._base, self._corpus, self._goal, self._metadata, self._pinned = base, corpus, goal, metadata, pinned
        counted = metadata.replaced
        if not counted and not goal.grow:  # a later merge may yet name the target's own script
            counted = metadata.targets
        metadata.usage = _replaced_usage(base, counted, corpus)
        self._slots = Slots(base, metadata.replaced, metadata.usage)
        self._protect(metadata.usage)

    def _protect(self, usage: dict[int, int]) -> None:
        is_target = matcher(own=self._metadata.targets).search
        least = max(1, sum(self._corpus.characters.values()) // _SPARED_BELOW)
        busy = (i for i, count in usage.items() if count >= least and is_target(self._base.texts[i]))
        self._metadata.needed = sorted(self._pinned.union(busy))

    def release_displaced(self, pieces: list[Scored]) -> None:
        """Free the ids of the base's pieces that these new ones have taken over from."""
        after = _replaced_usage(self._base.extended(pieces), self._metadata.replaced, self._corpus)
        self._protect({i: count for i, count in after.items() if i in self._metadata.usage})

    def size(self, most: int | None) -> int:
        if not self._goal.replacement_languages and not self._goal.grow:  # plain training, for a later merge to place
            return most or 0
        free = len(self._slots.free(self._base.pieces[i] for i in self._metadata.needed)) + self._goal.grow
        return min(free, most or free)


class _Training:
    """The steps of `learn`, in order. Each adds to `pieces` or to the metadata."""

    def __init__(
        self, base: Vocabulary, corpus: CountedCorpus, goal: Goal, keep: Sequence[str], terms: Sequence[str]
    ) -> None:
        base, metadata = choose_scripts(base, corpus.characters, goal, keep, "The corpus")
        self.base, self.metadata, self.corpus, self.goal = base, metadata, corpus, goal
        self.learner, self.pieces = LEARNERS[base.algorithm], list[Scored]()
        self.for_words = base.for_words or base
        self.constraints = self.phrase_constraints = PieceConstraints(self.for_words, metadata.targets, keep)
        if goal.phrases:
            self.phrase_constraints = PieceConstraints(base, metadata.targets, keep, phrases=True)
        self.terms = term_pieces(base, terms, self.phrase_constraints)
        metadata.notes += read_notes("--add-pieces", terms)
        self.unbuildable = unbuildable_note(base, corpus, metadata.targets)
        if self.unbuildable:
            self.constraints.whole_characters = self.phrase_constraints.whole_characters = False
            metadata.notes.append(self.unbuildable)

        pinned = ids_in(base, keep) | {base.ids[piece] for piece in self.terms if piece in base.ids}
        self.room = _Room(base, corpus, goal, metadata, pinned)
        self.most, self.size = goal.vocab_size, self.room.size(goal.vocab_size)
        if not self.size:
            raise no_slots_error(base, metadata.replaced)
        self.pre_tokens = count_pre_tokens(
            words_for(self.for_words, corpus, metadata.targets, self.size), self.constraints
        )
        self.scale = 1.0  # of the corpus, against the text that `pre_tokens` counts
        alphabet = {*self.pre_tokens.characters, *"".join(self.terms)}
        sample = sample_for(corpus, self.size) if goal.phrases else []
        self.running_text = count_phrases(sample, self.phrase_constraints) if sample else None
        self.sampled_words = sum(len(passage.text.split()) * passage.weight for passage in sample)
        if goal.phrases:
            alphabet.update(corpus.characters)
        self.subset = base.restricted(alphabet, self.constraints.target)

    @property
    def spare(self) -> int:
        return round(self.size * _SPARE) + 16 if self.base.ranks_by_id else 0

    def fit_size_to_corpus(self) -> str | None:
        """Returns why the corpus is worth fewer pieces than there are ids, if it is."""
        text, constraints = self.running_text or self.pre_tokens, self.phrase_constraints
        self.most, reason = corpus_budget(self.subset, text, self.size, constraints, self.goal)
        if self.most >= self.size:
            return None
        self.size = self.most
        return reason

    def learn_words(self) -> None:
        targets, weighted = self.metadata.targets, self.pre_tokens
        if (self.learner is bpe or not UNSPACED.isdisjoint(targets)) and not self.for_words.cutting_at_marks(targets):
            # What a corpus repeats is partly its own subject and boilerplate, which other text will not have.
            damped = np.rint(WEIGHT * (weighted.counts / WEIGHT) ** _DAMPING).astype(np.int64)
            weighted = PreTokenCounts(weighted.texts, damped)
        self.pieces = self.learner.learn(self.subset, weighted, self.size + self.spare, self.constraints)
        if self.learner.DISPLACES and set(targets) & set(self.metadata.replaced):
            self.room.release_displaced(self.pieces)
            self.size = self.room.size(self.most)
            if (more := self.size - len(self.pieces)) > 0:
                self.pieces += self.learner.learn(self.subset.extended(self.pieces), weighted, more, self.constraints)

    def learn_phrases(self) -> None:
        if not (text := self.running_text) or not text.texts:
            return
        release_memory()
        words, slots = self.pieces, self.size + self.spare
        self.pieces = with_phrases(self.learner, self.subset, words, text, slots, self.phrase_constraints)
        if self.pieces is not words:
            self.pre_tokens, self.scale = text, max(1.0, self.corpus.summary.words / self.sampled_words)

    def keep_pattern_if_unused(self) -> None:
        if self.goal.phrases and all(self.constraints.allows(piece) for piece, _ in self.pieces):
            self.metadata.pattern = None
            self.metadata.notes.append(
                "--phrases changed nothing: no phrase is common enough to save more than a word."
            )

    def add_terms(self) -> None:
        if missing := [piece for piece in self.terms if piece not in self.base.ids]:
            slots = sum(map(len, missing)) * 2
            self.pieces += self.learner.adopt(
                self.subset.extended(self.pieces), missing, slots, self.phrase_constraints
            )
            if corpus_decides(self.goal):  # the terms come on top of what the corpus is worth
                self.size = self.room.size(max(self.size, len(self.pieces)))
        allowed = without_keep_changes(self.base, self.pieces, self.phrase_constraints)
        self.pieces, self.metadata.required = put_terms_first(self.base, allowed, self.terms, self.size + self.spare)

    def drop_rare(self) -> bool:
        """Returns whether there were any. A long rare word, such as a surname, saves as much as a common syllable."""
        if not self.pieces or sum(self.corpus.characters.values()) < TRIAL_CHARACTERS:
            return False
        names = [piece for piece, _ in self.pieces]
        counts = count_pieces(self.subset, self.pieces, self.pre_tokens, self.scale)
        required = names[: self.metadata.required] + list(filter(self.base.is_irreplaceable, names))
        kept = frequent_pieces(counts, self.subset.extended(self.pieces).merge_tree(names), RARE_BELOW, required)
        self.pieces = [scored for scored in self.pieces if scored.piece in kept]
        return len(self.pieces) < len(names)

    def nothing_new(self) -> NothingToLearnError:
        if self.unbuildable:
            return NothingToLearnError(f"Nothing can be learnt. {self.unbuildable}")
        targets, limits, remedy = self.metadata.targets, "the rules", "Give more text, or other text"
        if scripts_in("".join(self.constraints.keep)).intersection(targets):
            limits, remedy = "the rules and the keep text", "Give less keep text in that script, or more training text"
        if corpus_decides(self.goal):
            remedy += f", or let in pieces that occur under {RARE_BELOW} times with --vocab-size N"
        return NothingToLearnError(
            f"The corpus offers nothing new: the base already encodes its {' and '.join(targets)} words as well as "
            f"{limits} allow. {remedy}."
        )

    def result(self) -> TrainedPieces:
        base, corpus, pieces, metadata = self.base, self.corpus, self.pieces, self.metadata
        metadata.language = language_of(corpus, metadata.targets)
        metadata.wanted, metadata.min_count = self.size, self.goal.min_piece_count
        metadata.floor, floor_notes = floor_of(base, pieces, corpus, metadata.targets)
        if not self.goal.phrases and metadata.floor is None:
            metadata.ceiling, floor_notes = ceiling_of(base, corpus, self.pre_tokens, metadata.targets, self.size)
        metadata.counts = count_pieces(self.subset, pieces, self.pre_tokens, self.scale)
        metadata.unknown = unknown_shares(self.subset, pieces, corpus)
        if base.ranks_by_id:
            metadata.overlaps = find_overlaps(self.subset, [piece for piece, _ in pieces], self.pre_tokens, base.ids)
        metadata.notes += floor_notes + normalizer_notes(base, corpus, metadata.targets)
        metadata.notes += joiner_notes(base, pieces, corpus)
        if metadata.pattern:
            metadata.notes += line_break_notes(base, pieces[: self.size], corpus)
        return TrainedPieces(base.rescored(pieces), metadata)


def learn(
    base: Vocabulary, corpus: CountedCorpus, goal: Goal, keep: Sequence[str] = (), terms: Sequence[str] = ()
) -> TrainedPieces:
    with working("Learning pieces") as advance:
        training = _Training(base, corpus, goal, keep, terms)
        advance(0)
        offered = training.size
        reason = training.fit_size_to_corpus() if corpus_decides(goal) else None
        training.learn_words()
        training.learn_phrases()
        training.add_terms()
        training.keep_pattern_if_unused()
        if corpus_decides(goal) and training.drop_rare() and len(training.pieces) < training.size:
            reason = reason or TOO_RARE
        if not training.pieces:
            raise training.nothing_new()
        if reason:
            training.size = min(training.size, len(training.pieces))
            training.metadata.notes.append(
                f"The corpus chose {training.size:,} pieces, and the rest of the {offered:,} ids on offer keep their "
                f"old ones: {reason}. To learn more, give more text, or train with --vocab-size N."
            )
        elif corpus_decides(goal) and len(training.pieces) >= training.size:
            training.metadata.notes.append(
                f"The ids ran out: the corpus is worth more pieces than the {offered:,} on offer. "
                "Name more --replacement-languages, or use --grow."
            )
        return training.result()
