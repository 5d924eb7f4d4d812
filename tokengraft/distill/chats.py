"""Chats and tasks made from a plain corpus. They hold the assistant in the corpus's language.

The base writes the answers, unless the task is one whose answer stands in its text.
"""

import json
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import cycle, islice

import regex

from tokengraft.distill.sampling import Sample, new_words, shuffled
from tokengraft.distill.teacher import PROMPTS, TeacherText, is_looping, loop_start
from tokengraft.model.chat import Message
from tokengraft.model.generating import Written
from tokengraft.model.probes import echoes
from tokengraft.model.text import TextEncoder

_TASKS = PROMPTS["tasks"]
_SENTENCE_END = regex.compile(r"(?<=\D\p{STerm})\s+|(?<=[。！？])|\n")
_QUESTION_MARKS = ("?", "؟", "？", "፧")
_SHORTEST_ANSWER, _ECHO_START = 20, 12  # characters
_LIST_RUNS, _RUN_WORDS = (4, 10), (2, 3)
_MIXED = 12  # pieces at a time with their prefixes, so that both are often in one list
_QUOTES = 4  # that are asked for from one page


def distinct_sentences(passages: Iterable[str]) -> list[str]:
    found = (sentence.strip() for passage in passages for sentence in _SENTENCE_END.split(passage))
    return list(dict.fromkeys(sentence for sentence in found if len(sentence) >= 12))


def _exchange(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _opening(sentence: str) -> str:
    """Its first words, by which it can be asked for."""
    return sentence[: min(24, len(sentence) // 2)].rsplit(" ", 1)[0]


class Chats:
    """`new` are the new pieces' ids, and `answer_tokens` is the teacher's room for an answer."""

    def __init__(self, teacher: TeacherText, encoder: TextEncoder, new: Collection[int], answer_tokens: int) -> None:
        self._teacher, self._encoder, self._new, self._answer_tokens = teacher, encoder, new, answer_tokens
        self._chat, self._draw = teacher.model.chat, random.Random(0)

    def _sample(self, text: str, true_from: int | None = None) -> Sample:
        return Sample(text, self._encoder.encode([text])[0].ids, true_from=true_from)

    def open_chats(self, sentences: Sequence[str], count: int) -> list[Sample]:
        """The user asks one of the corpus's questions, asks whether a short sentence is so, or just says it."""
        questions = [one for one in sentences if one.endswith(_QUESTION_MARKS)]
        mark = Counter(one[-1] for one in questions).most_common(1)[0][0] if questions else "?"
        short = shuffled(sorted(sentences, key=len)[len(sentences) // 10 : len(sentences) // 2 + 1], self._draw)
        turns = self._draw.sample(questions, min(len(questions), count // 2))
        turns += islice(short, count // 5)
        turns += (regex.sub(r"\p{P}*$", mark, one, count=1) for one in islice(short, count - len(turns)))
        turns.sort(key=len)
        answered = self._answered("answers to the corpus", turns)
        echoed = [echoes(turn, answer.text) for turn, (answer, _) in zip(turns, answered, strict=True)]
        # An echo teaches copying, but its first tokens would teach echoing. Where most answers echo, loops would
        # take their place.
        echo_start = _ECHO_START if 2 * sum(echoed) < len(echoed) else 0
        # Greedy decoding favours words that no new piece splits, so the other answers' own tokens are learnt too.
        least, samples = self._new_share(" ".join(turns)) / 3, []
        for (answer, sample), is_echo in zip(answered, echoed, strict=True):
            if sample and self._new_share(answer.text) < least:
                samples.append(sample._replace(true_from=None))
            elif sample:
                samples.append(sample._replace(true_from=(sample.true_from or 0) + echo_start * is_echo))
        return samples

    def _new_share(self, text: str) -> float:
        ids = self._sample(text).ids
        return sum(i in self._new for i in ids) / max(1, len(ids))

    def _answered(self, what: str, turns: Sequence[str]) -> list[tuple[Written, Sample | None]]:
        written = self._teacher.write(what, list(map(self._chat.prompt, turns)), self._answer_tokens)
        return [(answer, self._chat_of(turn, answer)) for turn, answer in zip(turns, written, strict=True)]

    def _chat_of(self, turn: str, answer: Written) -> Sample | None:
        """An answer that loops is ended at its last sentence before that. One that ran out of room stays open."""
        prompt, text = self._chat.prompt(turn), answer.verbatim.rstrip("\ufffd")
        if is_looping(answer.text):
            text = answer.text[: (start := loop_start(answer.text))]
            # What is said again may begin with the full stop before it.
            ends = [found.start() for found in _SENTENCE_END.finditer(answer.text, _SHORTEST_ANSWER, start + 3)]
            if ends and "\ufffd" not in text:
                return self._sample(self._chat.render(_exchange(turn, answer.text[: ends[-1]].strip())), len(prompt))
        return self._sample(prompt + text, len(prompt)) if text.strip() and "\ufffd" not in text else None

    def translations(self, sentences: Sequence[str]) -> list[Sample]:
        """Into English by the base, and from that English back to the sentence."""
        turns = [self._draw.choice(_TASKS["translate"]).format(text=one) for one in sentences]
        samples = []
        for sentence, (answer, sample) in zip(sentences, self._answered("translations", turns), strict=True):
            if sample:
                samples.append(sample._replace(true_from=None))
            english = answer.text.strip().strip('"')
            if sample and answer.ended and english != sentence and len(english) > len(sentence) / 2:
                samples.append(self._task(_TASKS["translate_back"], text=sentence, english=english))
        return samples

    def known_tasks(self, sentences: Iterator[str]) -> Iterator[Sample]:
        """Repeating a sentence, picking it out of several, and putting it in JSON."""
        for sentence in sentences:
            around = "\n".join(self._draw.sample([sentence, next(sentences)], 2))
            quoted = json.dumps(sentence, ensure_ascii=False)
            yield self._task(_TASKS["known"], text=sentence, around=around, opening=_opening(sentence), quoted=quoted)

    def word_lists(self, texts: Sequence[str], prefix_share: float = 0) -> Iterator[Sample]:
        """Random words, and then the same again, or their runs in another order. Only recall can predict those.

        The teacher reads a word in parts, and has several chances to recall it. The student has one, so it must be
        surer than its teacher, and learns from the true tokens alone.
        """
        drawn, draw = new_words(texts, self._encoder, self._new, self._draw), self._draw
        if prefix_share:
            drawn = self._with_prefixes(drawn, prefix_share)
        while True:
            sizes = [draw.randint(*_RUN_WORDS) for _ in range(draw.randint(*_LIST_RUNS))]
            runs = ["".join(islice(drawn, size)) for size in sizes]
            if not any(runs):
                return
            yield self._recall(_TASKS["lists"], words="".join(runs), shuffled="".join(draw.sample(runs, len(runs))))

    def _with_prefixes(self, pieces: Iterator[str], share: float) -> Iterator[str]:
        """A list of phrases alone never asks whether it was `is` or `is the`."""
        tokens, draw = self._teacher.model.tokens, self._draw
        while some := list(islice(pieces, _MIXED)):
            for ids in tokens.encode(some[: round(share * len(some))]):
                prefix = tokens.tokenizer.decode(ids[: draw.randrange(1, max(2, len(ids)))]).strip()
                if prefix and "\ufffd" not in prefix:
                    some.append(" " * prefix[0].isalnum() + prefix)
            yield from draw.sample(some, len(some))

    def repeats(self, sentences: Iterable[str]) -> Iterator[Sample]:
        """Each is recalled as a list is. In a sentence, the likelier phrase competes with the one that was there."""
        in_order = [wording for wording in _TASKS["lists"] if wording[1] == "{words}"]
        # A phrase may join the last sign to a line break, and a copy would then lose that sign.
        ends = cycle(["\n", ""])
        return (self._recall(in_order, words=f" {sentence}{next(ends)}") for sentence in sentences)

    def _recall(self, wordings: Sequence[Sequence[str]], **fields: str) -> Sample:
        given, recalled = (part.format(**fields) for part in self._draw.choice(wordings))
        return self._sample(given + recalled)._replace(scored_from=len(given), untaught=True)

    def _task(self, wordings: Sequence[Sequence[str]], **fields: str) -> Sample:
        """A wording is a question with its answer, or one plain text."""
        texts = [part.format(**fields) for part in self._draw.choice(wordings)]
        return self._sample(texts[0] if len(texts) == 1 else self._chat.render(_exchange(*texts)))

    def about(self, page: str) -> Sample:
        """A chat that asks for sentences from all over a page."""
        sentences = [one[:200] for one in distinct_sentences([page])] or [page[:200]]
        messages: list[Message] = []
        for sentence in self._draw.sample(sentences, min(_QUOTES, len(sentences))):
            question = self._draw.choice(_TASKS["quote"]).format(opening=_opening(sentence))
            messages += _exchange(question if messages else f"{page}\n\n{question}", sentence)
        return self._sample(self._chat.render(messages))
