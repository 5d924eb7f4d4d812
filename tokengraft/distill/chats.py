"""Chats and tasks made from a plain corpus. They hold the assistant in the corpus's language.

The base writes the answers, unless the task is one whose answer stands in its text.
"""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import regex

from tokengraft.distill.sampling import Sample, shuffled
from tokengraft.distill.teacher import PROMPTS, TeacherText, is_looping, loop_start
from tokengraft.model.chat import Message
from tokengraft.model.generating import Written
from tokengraft.model.text import TextEncoder

_TASKS = PROMPTS["tasks"]
_SENTENCE_END = regex.compile(r"(?<=\D\p{STerm})\s+|(?<=[。！？])|\n")
_QUESTION_MARKS = ("?", "؟", "？", "፧")
_SHORTEST_ANSWER = 20  # characters
_QUOTES = 4  # that are asked for from one page


def sentences_of(passages: Iterable[str]) -> list[str]:
    found = (sentence.strip() for passage in passages for sentence in _SENTENCE_END.split(passage))
    return list(dict.fromkeys(sentence for sentence in found if len(sentence) >= 12))


def _exchange(question: str, answer: str) -> list[Message]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def _opening(sentence: str) -> str:
    """Its first words, by which it can be asked for."""
    return sentence[: min(24, len(sentence) // 2)].rsplit(" ", 1)[0]


class Chats:
    """`answer_tokens` is the teacher's room for an answer."""

    def __init__(self, teacher: TeacherText, encoder: TextEncoder, answer_tokens: int) -> None:
        self._teacher, self._encoder, self._answer_tokens = teacher, encoder, answer_tokens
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
        return [sample for _, sample in self._answered(sorted(turns, key=len)) if sample]

    def _answered(self, turns: Sequence[str]) -> list[tuple[Written, Sample | None]]:
        written = self._teacher.write(list(map(self._chat.prompt, turns)), self._answer_tokens)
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
        for sentence, (answer, sample) in zip(sentences, self._answered(turns), strict=True):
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

    def _task(self, wordings: Sequence[Sequence[str]], **fields: str) -> Sample:
        """A wording is a question with its answer, or one plain text."""
        texts = [part.format(**fields) for part in self._draw.choice(wordings)]
        return self._sample(texts[0] if len(texts) == 1 else self._chat.render(_exchange(*texts)))

    def about(self, page: str) -> Sample:
        """A chat that asks for sentences from all over a page."""
        sentences = [one[:200] for one in sentences_of([page])] or [page[:200]]
        messages: list[Message] = []
        for sentence in self._draw.sample(sentences, min(_QUOTES, len(sentences))):
            question = self._draw.choice(_TASKS["quote"]).format(opening=_opening(sentence))
            messages += _exchange(question if messages else f"{page}\n\n{question}", sentence)
        return self._sample(self._chat.render(messages))
