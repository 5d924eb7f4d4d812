"""From a base and a counted corpus to the pieces worth adding."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tokengraft.corpus.count.prepare import Corpus
from tokengraft.errors import NothingToLearnError
from tokengraft.learn import bpe, unigram, wordpiece
from tokengraft.learn.languages import replaced_scripts, target_scripts, used_scripts
from tokengraft.learn.learnt import Learnt, Metadata
from tokengraft.learn.marks import floor_of, joined_base
from tokengraft.learn.overlaps import find_overlaps
from tokengraft.learn.piece_counts import count_pieces
from tokengraft.learn.reading import joiner_notes, normalizer_notes, unbuildable_note, unknown_shares
from tokengraft.learn.rules import Rules
from tokengraft.learn.runs import WEIGHT, Runs, cut_runs, phrase_runs, words_for, words_with
from tokengraft.learn.terms import put_terms_first, read_notes, term_pieces
from tokengraft.progress import working
from tokengraft.settings import Goal
from tokengraft.vocab.scripts import UNSPACED, matcher, scripts_in
from tokengraft.vocab.slots import Slots, no_slots_error
from tokengraft.vocab.splitting import count_parts
from tokengraft.vocab.vocabulary import Scored, Vocabulary

LEARNERS: dict[str, ModuleType] = {"bpe": bpe, "unigram": unigram, "wordpiece": wordpiece}
PHRASE_SHARE = 0.3
# In the target's own script, a piece used less than once in so many characters is one that the corpus can spare.
_SPARED_BELOW = 1_000_000
_CHARACTERS_PER_SLOT = 400  # of distinct words; more of the rare ones changes little but the time
_DAMPING = 0.9
_SPARE = 0.05  # where ids are ranks, some pieces fit no id, and these take their place


def ids_in(base: Vocabulary, lines: Sequence[str]) -> set[int]:
    return {i for ids in base.encode(lines) for i in ids}


def without_keep_changes(base: Vocabulary, pieces: list[Scored], rules: Rules) -> list[Scored]:
    """The pieces with their final scores, less any that change the keep text and those built from them."""
    while True:
        pieces = base.rescored(pieces)
        new = [piece for piece, _ in pieces]
        if not rules.keep or not (refused := rules.in_keep_text(extended := base.extended(pieces), new)):
            return pieces
        ingredients = extended.ingredients(new)
        for piece in sorted(new, key=len):
            if refused.intersection(ingredients.get(piece, ())):
                refused.add(piece)
        pieces = [scored for scored in pieces if scored.piece not in refused]


def _replaced_usage(vocabulary: Vocabulary, replaced: Sequence[str], corpus: Corpus) -> dict[int, int]:
    """How often the corpus uses the pieces that hold a replaced character, those too rare to learn included."""
    holds = matcher(own=replaced).search
    words = words_with(corpus, matcher(own=replaced))
    rare = [dropped for dropped in corpus.summary.dropped if holds(dropped.character)]
    texts = vocabulary.normalize(words.texts + [dropped.character for dropped in rare])
    counts = words.counts.tolist() + [dropped.count for dropped in rare]
    if not texts:
        return {}
    runs = Runs.of(count_parts(texts, counts, vocabulary.pre_tokens))
    return {i: count for i, count in enumerate(runs.usage(vocabulary).tolist()) if count and holds(vocabulary.texts[i])}


def _runs_of(corpus: Corpus, rules: Rules, targets: Sequence[str], slots: int) -> tuple[Runs, Runs]:
    """The corpus's runs, and the same with the weights to learn from."""
    # A split pattern cuts words into parts that repeat, and in unspaced text nearly every word is rare.
    base, unspaced = rules.base, not UNSPACED.isdisjoint(targets)
    limit = (_CHARACTERS_PER_SLOT * slots + 200_000) * (5 if base.split_patterns else 3 if unspaced else 1)
    runs = cut_runs(words_for(base, corpus, limit), rules)
    if not unspaced or base.cutting_at_marks(targets):
        return runs, runs
    # Here a run is a whole phrase, and one that repeats is mostly boilerplate.
    return runs, Runs(runs.texts, np.rint(WEIGHT * (runs.counts / WEIGHT) ** _DAMPING).astype(np.int64))


def learn(base: Vocabulary, corpus: Corpus, goal: Goal, keep: Sequence[str] = (), terms: Sequence[str] = ()) -> Learnt:
    with working("Learning pieces") as advance:
        targets = target_scripts(corpus.characters, goal.target_languages)
        used = used_scripts(corpus.characters, targets, keep)
        replaced = replaced_scripts(base, goal.replacement_languages, used)
        joined, notes = joined_base(base, targets, keep) if goal.join_marks else (base, [])
        join_marks, base = joined is not base, joined
        rules = Rules(base, targets, keep)
        phrase_rules = Rules(base, targets, keep, phrases=True) if goal.phrases else rules
        required = term_pieces(base, terms, phrase_rules)
        notes += read_notes("--add-pieces", terms)
        # With no script named, a later merge may yet name the target's own.
        usage = _replaced_usage(base, replaced or ([] if goal.grow else targets), corpus)
        slots = Slots(base, replaced, usage)
        pinned = ids_in(base, keep) | {base.ids[piece] for piece in required if piece in base.ids}
        is_target = matcher(own=targets).search
        spared_below = max(1, sum(corpus.characters.values()) // _SPARED_BELOW)

        def needs(usage: dict[int, int]) -> list[int]:
            busy = (i for i, count in usage.items() if count >= spared_below and is_target(base.texts[i]))
            return sorted(pinned.union(busy))

        def room(needed: list[int]) -> int:
            if not goal.replacement_languages and not goal.grow:  # plain training, for a later merge to place
                return goal.vocab_size or 0
            free = len(slots.free(base.pieces[i] for i in needed)) + goal.grow
            return min(free, goal.vocab_size or free)

        needed = needs(usage)
        if not (size := room(needed)):
            raise no_slots_error(base, replaced)
        advance(0)
        counted, runs = _runs_of(corpus, rules, targets, size)
        alphabet = {*runs.characters, *"".join(required), *(corpus.characters if goal.phrases else ())}
        subset, learner = base.restricted(alphabet, rules.target), LEARNERS[base.algorithm]
        if unbuildable := unbuildable_note(base, corpus, targets):
            rules.whole_characters = phrase_rules.whole_characters = False
            notes.append(unbuildable)
        spare = round(size * _SPARE) + 16 if base.ranks_by_id else 0
        word_share = 1 - PHRASE_SHARE * goal.phrases
        pieces = learner.learn(subset, runs, max(1, round(size * word_share)) + spare, rules)
        if learner.DISPLACES and set(targets) & set(replaced):
            # New pieces have taken over from some of the base's, whose ids are now free as well.
            after = _replaced_usage(base.extended(pieces), replaced, corpus)
            needed = needs({i: count for i, count in after.items() if i in usage})
            size = room(needed)
            if (more := round(size * word_share) - len(pieces)) > 0:
                pieces += learner.learn(subset.extended(pieces), runs, more, rules)
        scale = 1.0
        if goal.phrases and len(pieces) < size:
            counted = phrases = phrase_runs(corpus.sample, phrase_rules)
            scale = max(1.0, corpus.summary.words / sum(len(line.split()) for line in corpus.sample))
            pieces += learner.learn(subset.extended(pieces), phrases, size - len(pieces), phrase_rules)
        if missing := [piece for piece in required if piece not in base.ids]:
            pieces += learner.adopt(subset.extended(pieces), missing, sum(map(len, missing)) * 2, phrase_rules)
        pieces, leading = put_terms_first(base, without_keep_changes(base, pieces, rules), required, size + spare)
        floor, floor_notes = floor_of(base, pieces, corpus, targets) if pieces else (None, [])
    if not pieces:
        if unbuildable:
            raise NothingToLearnError(f"Nothing can be learnt. {unbuildable}")
        limits, remedy = "the rules", "Give more text, or other text"
        if scripts_in("".join(keep)).intersection(targets):
            limits, remedy = "the rules and the keep text", "Give less keep text in that script, or more training text"
        raise NothingToLearnError(
            f"The corpus offers nothing new: the base already encodes its {' and '.join(targets)} words as well as "
            f"{limits} allow. {remedy}."
        )
    metadata = Metadata(
        replaced=replaced,
        targets=targets,
        used=used,
        kept=bool(keep),
        wanted=size,
        phrases=goal.phrases,
        usage=usage,
        needed=needed,
        required=leading,
        join_marks=join_marks,
        floor=floor,
        counts=count_pieces(subset, pieces, counted, scale),
        overlaps=find_overlaps(subset, [p for p, _ in pieces], counted, base.ids) if base.ranks_by_id else None,
        min_count=goal.min_piece_count,
        unknown=unknown_shares(subset, pieces, corpus),
        notes=[*notes, *floor_notes, *normalizer_notes(base, corpus, targets), *joiner_notes(base, pieces, corpus)],
    )
    return Learnt(base.rescored(pieces), metadata)
