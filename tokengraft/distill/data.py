"""All that a run will read: the budget, the samples of each step, and those held out to choose a checkpoint by."""

import math
import random
from bisect import bisect, bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

from tokengraft.distill.alignment import Example, Parts, PhraseCuts, example, part_texts
from tokengraft.distill.chats import Chats, distinct_sentences
from tokengraft.distill.config import DistillConfig
from tokengraft.distill.kept import built_in_text, own_text
from tokengraft.distill.sampling import Sample, balanced, into_steps, shuffled, take, token_count, windows
from tokengraft.distill.teacher import TeacherText
from tokengraft.errors import TokengraftError
from tokengraft.model.chat import ChatTemplateError
from tokengraft.model.lines import Lines, without_loose_blanks
from tokengraft.model.text import TextEncoder
from tokengraft.progress import working

_FEWEST_TOKENS = 1000
_SMALLEST_BUDGET = 50_000
_EPOCHS = 4
_FEWEST_CHARACTERS, _CHARACTERS_PER_TOKEN = 6_500_000, 16  # of the text in which rare pieces are looked for
_STEPS, _SMALLEST_STEP, _LARGEST_STEP = 1200, 256, 8192  # a larger budget takes larger steps, not more of them
_SHORTEST_WINDOW = 64
_HELD_OUT_TOKENS = 1000  # of each kind
_MOST_ANSWERS = 2000
_LONGEST_WRITTEN = 192  # of the student's tokens. Writing goes token by token, and so is slow on any device
_USERS_SHARE = 0.4
_FIRST_EVERY = 4  # steps. Lone tokens take a pass of their own


@dataclass
class Text:
    passages: Sequence[str]
    keep: Sequence[str] = ()
    chats: Sequence[Mapping[str, Any]] = ()  # each with its `messages` and `tools`
    measured: tuple[Lines, int] | None = None  # the lines that the result will be measured on, and their count


class TrainingData:
    def __init__(
        self, teacher: TeacherText, encoder: TextEncoder, parts: Parts, text: Text, config: DistillConfig
    ) -> None:
        self.model, self.encoder, self.parts, self.config = teacher.model, encoder, parts, config
        self._teacher, self._draw = teacher, random.Random(0)
        wanted = config.tokens or max(config.tokens_per_row * len(parts), _SMALLEST_BUDGET)
        step = min(max(wanted // _STEPS, _SMALLEST_STEP), _LARGEST_STEP)
        longest = min(config.longest_window, self.model.limit // 2, config.max_length, config.batch_tokens or step)
        longest = min(longest, max(wanted // 10, _SHORTEST_WINDOW))  # the last window may run past the budget
        self._size = min(config.window * step // _SMALLEST_STEP, longest)
        self._written = min(config.written * step // _SMALLEST_STEP, longest, _LONGEST_WRITTEN)
        corpus, keep = text.passages, text.keep
        # A new piece with a line break must meet all that can follow it, blank lines too.
        if not any("\n" in piece for piece in encoder.texts(list(parts)).values()):
            corpus, keep = (list(map(without_loose_blanks, one)) for one in (corpus, keep))
        passages = _first(corpus, max(_FEWEST_CHARACTERS, _CHARACTERS_PER_TOKEN * wanted))
        with working("Reading the text"):
            self.pool, self.held_out = _split(self._windows(passages))
        absent = self._absent_from(self.pool)
        if len(absent) == len(parts):
            raise TokengraftError("None of the new pieces occurs in the text. Give the corpus they were learnt from.")
        self.cuts = PhraseCuts(parts, part_texts(parts, self.model.text) if self.model.kind == "causal" else {}, absent)
        characters = sum(map(len, corpus)) / sum(map(len, passages))
        self.most_tokens = int(_EPOCHS * token_count(self.pool) * characters)
        self.tokens = config.tokens or min(wanted, self.most_tokens)

        kinds = [self._users_chats(text.chats)]
        rest = self.tokens - token_count(kinds[0])
        self.kept, self.held_out_kept = self._kept(keep, int(config.kept_share * rest))
        kinds.append(take(shuffled(self.kept, self._draw), config.kept_share * rest))
        if self.model.kind == "causal":
            kinds += self._from_corpus(passages, rest)
        left = max(self.tokens - sum(map(token_count, kinds)), 0) + self._size / 2
        kinds.append(take(balanced(self.pool, parts, self._draw), left))
        self.steps = into_steps(kinds, config.batch_tokens or step)

    def _windows(self, passages: Sequence[str]) -> list[Sample]:
        if self.model.kind != "causal":
            passages = [line for passage in passages for line in passage.split("\n")]
        found = windows(passages, self.encoder, self._size)
        if self.model.kind != "causal":  # the base's states for unknown tokens would teach the new ones to mean nothing
            readable = set(self.model.text.readable([window.text for window in found]))
            if len(readable) < len({window.text for window in found}) / 10:
                raise TokengraftError(
                    "The base reads most of this text as unknown tokens, so it has nothing to teach. "
                    "Use --weights, and pretrain the result on the text."
                )
            found = [window for window in found if window.text in readable]
        if (count := token_count(found)) < _FEWEST_TOKENS:
            raise TokengraftError(
                f"Too little text to train on: {count:,} tokens, apart from the test lines. "
                f"Give at least {_FEWEST_TOKENS:,} in --training-data, and far more for a good model."
            )
        return found

    def _samples(self, texts: Sequence[str]) -> list[Sample]:
        encoded = zip(texts, self.encoder.encode(texts), strict=True)
        return [Sample(text, one.ids[: self.config.max_length]) for text, one in encoded if one.ids]

    def _hold_out(self, samples: Sequence[Sample]) -> Iterator[Sample]:
        rest, held_out = _split(samples)
        self.held_out += held_out
        return shuffled(rest, self._draw)

    def _users_chats(self, chats: Sequence[Mapping[str, Any]]) -> list[Sample]:
        if not chats:
            return []
        if self.model.kind != "causal" or not self.model.chat.has_template:
            raise TokengraftError("--chats needs a model with a chat template. Give their text as --training-data.")
        try:
            samples = self._samples([self.model.chat.render(chat["messages"], chat["tools"]) for chat in chats])
        except ChatTemplateError as error:
            raise TokengraftError(f"The base's template refuses one of the --chats: {error}. Mend it.") from error
        return take(self._hold_out(samples), min(_USERS_SHARE * self.tokens, _EPOCHS * token_count(samples)))

    def _kept(self, given: Sequence[str], tokens: int) -> tuple[list[Sample], list[Sample]]:
        if not tokens:
            return [], []
        if self.model.kind == "causal":
            texts = own_text(self._teacher, tokens, self._written)
        else:
            texts = built_in_text(self.model, tokens)
        own, held_out = _split(self._samples(texts))
        # The user's text gets half of the share.
        users = windows(self.model.text.readable(given), self.encoder, self._size)
        repeats = max(1, len(users) // len(own)), max(1, len(own) // max(1, len(users)))
        kept = own * repeats[0] + users * repeats[1]
        return _as_kept(kept), _as_kept(held_out)

    def _from_corpus(self, passages: Sequence[str], tokens: int) -> list[list[Sample]]:
        """Open chats, translations, tasks with known answers, words and sentences to recall, and long texts."""
        config, size, probe = self.config, self._written, self.some_windows()
        ratio = sum(len(one.ids) for one in self.model.text.encode([one.text for one in probe])) / token_count(probe)
        chats = Chats(self._teacher, self.encoder, self.parts, round(size * ratio))
        texts = distinct_sentences(_first(passages, _CHARACTERS_PER_TOKEN * tokens)) or [one.text for one in probe]
        pool = windows(texts, self.encoder, size * 3 // 4)
        sentences = (one.text for one in balanced(pool, self.parts, self._draw))

        def answers(share: float, each: float) -> int:
            return min(math.ceil(share * tokens / each), _MOST_ANSWERS)

        def page_length() -> int:
            longest = min(config.max_length, 0.9 * self.model.limit / ratio, config.long_share * tokens)
            return int(self._draw.uniform(0.5, 1) * longest)

        asked = [one[: size * 4] for one in texts]
        translated = list(islice(sentences, answers(config.task_share / 2, 3 * size)))
        kinds = [
            (self._hold_out(chats.open_chats(asked, answers(config.chat_share, 1.5 * size))), config.chat_share),
            (self._hold_out(chats.translations(translated)), config.task_share / 2),
            (chats.known_tasks(sentences), config.task_share / 2),
            (chats.word_lists([one.text for one in self.pool], config.prefix_share), config.list_share),
            (chats.repeats(sentences), config.repeat_share),
            (self._pages(passages, chats, iter(page_length, None)), config.long_share),
        ]
        return [take(samples, share * tokens) if share else [] for samples, share in kinds]

    def _pages(self, passages: Sequence[str], chats: Chats, lengths: Iterator[int]) -> Iterator[Sample]:
        """Every other one is a chat, whose questions take a fifth of its length."""
        drawn = shuffled(passages, self._draw)
        for n, length in enumerate(lengths):
            page: list[Sample] = []
            while token_count(page) <= length:
                page += self._samples([next(drawn)])
            size = max(1, length if n % 2 else length * 4 // 5)
            first = windows(["\n".join(one.text for one in page)], self.encoder, size)[0]
            yield first if n % 2 else chats.about(first.text)

    def some_windows(self) -> list[Sample]:
        """Enough to show what the corpus is like."""
        return random.Random(0).sample(self.pool, min(len(self.pool), 64))

    def examples(self, chosen: Sequence[Sample]) -> list[Example]:
        # An embedder may have one prompt for queries, and another for documents.
        prepare, made = self.model.preprocessing.prepare, []
        texts = [prepare(sample.text, "query" if len(sample.text) % 2 else "document") for sample in chosen]
        encoded = zip(chosen, self.encoder.encode(texts), self.model.text.encode(texts), strict=True)
        limit = min(self.config.max_length, self.model.limit)
        for sample, student, teacher in encoded:
            before, after = self.model.text.specials
            if self.model.kind == "causal":
                before, after = self.model.opening(sample.text), []
            one = example(student, teacher, self.parts, before, after, (self.config.max_length, self.model.limit))
            one.kept, one.untaught = sample.kept, sample.untaught
            starts = [start for start, _ in student.offsets]
            one.scored_from = max(1, len(before) + bisect_left(starts, sample.scored_from))
            if sample.true_from is not None:
                one.true_from = len(before) + bisect_left(starts, sample.true_from)
            made.append(self.cuts.apply(one, self.config.cut_share, limit) if self.cuts.places else one)
        return [one for one in made if len(one.student) > one.scored_from]

    def step(self, number: int) -> list[Example]:
        return self.examples(self.steps[number]) + self._first_tokens(number)

    def _first_tokens(self, number: int) -> list[Example]:
        """New tokens, each as a text of its own, for a tokenizer that puts no start token before a text.

        Attention rests on the first token, whose states are unlike all others. Training wears those away for a new
        token that never comes first, and then the model cannot read a text that starts with it.
        """
        model = self.model
        has_attention = model.kind == "causal" and hasattr(model.config, "num_attention_heads")
        if number % _FIRST_EVERY or not (has_attention and model.text.adds_no_start and self.config.hidden_weight):
            return []
        known = [i for i, spelling in self.parts.items() if spelling[0] >= 0]
        count = min(len(known), math.ceil(self.config.first_share * _FIRST_EVERY * token_count(self.steps[number])))
        return [Example([i], [self.parts[i][0]], [(1, 1)]) for i in random.Random(number).sample(known, count)]

    @property
    def unseen(self) -> int:
        """The number of new pieces that no step reads."""
        return len(self._absent_from(sample for step in self.steps for sample in step))

    def _absent_from(self, samples: Iterable[Sample]) -> set[int]:
        return self.parts.keys() - {i for sample in samples for i in sample.ids}


def _as_kept(samples: Sequence[Sample]) -> list[Sample]:
    return [one._replace(kept=True, true_from=None) for one in samples]


def _first(passages: Sequence[str], characters: int) -> Sequence[str]:
    return passages[: bisect(list(accumulate(map(len, passages))), characters) + 1]


def _split(found: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to train on, and up to a tenth to hold out."""
    distinct = list({one.text: one for one in found}.values())
    count = min(math.ceil(len(distinct) / 10), max(len(distinct) - 1, 0))
    drawn = random.Random(0).sample(distinct, count)
    held_out = take(drawn, _HELD_OUT_TOKENS) or drawn[:1]
    texts = {one.text for one in held_out}
    return [one for one in found if one.text not in texts], held_out
