"""What a causal model is asked, made from unlabelled text, and how each answer is scored.

Every model has the same room in characters, so longer tokens gain nothing.
"""

import random
import re
import statistics
import tomllib
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import regex

from tokengraft.metrics.language import LanguageCheck, nearest_language
from tokengraft.model.lines import english_lines, sentences_of, spaced, stretches
from tokengraft.model.questions import Question
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.scripts import UNSPACED, matcher

Marks = dict[str, float]  # of one answer, by measure
ROOM = 300  # characters of an answer
_SHORT_ANSWER = 60
_CLAUSE = 80  # characters of a question, or of a line to copy
_CLEAR_LEAD = 1.1  # over the next language, as a text in none of them has no such lead
_LOOP = re.compile(r"(.{20}).*?\1.*?\1", re.DOTALL)
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]{4,15}")
_LOCKERS = 6
_TRANSLATED = range(40, 121)  # characters of English
PAGE_TOKENS = 1000
_PART = re.compile(r".{60,160}?(?=\n)|.{80,160}(?=\s)|.{1,160}", re.DOTALL)
_SCORED_PARTS = 3


class Task(NamedTuple):
    prompts: list[str]
    mark: Callable[[int, str, bool], Marks]  # from a prompt's number, the answer, and whether that ended by itself
    room: int
    enough: Callable[[str], bool]  # whether more of an answer would change nothing
    in_chat: bool = False


@cache
def wording() -> dict[str, Any]:
    return tomllib.loads(files("tokengraft.model").joinpath("probes.toml").read_text(encoding="utf-8"))


def loops(text: str) -> bool:
    return bool(_LOOP.search(text))


def echoes(question: str, answer: str) -> bool:
    return _words(answer) in _words(question)


def _has_line(text: str) -> bool:
    return "\n" in text.lstrip()


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].strip()


def clauses(lines: Sequence[str], count: int, length: int = _CLAUSE) -> list[str]:
    """Short sentences, then the starts of long ones. A small text also gives the rest of those."""
    cut = [list(stretches(sentence, length)) for line in lines for sentence in sentences_of(line) or [line.strip()]]
    whole = spaced(list(dict.fromkeys(parts[0] for parts in cut if len(parts) == 1)), count)
    starts = spaced([parts[0] for parts in cut if len(parts) > 1], count - len(whole))
    rest = [part for parts in cut for part in parts[1:] if len(part) > length // 4]
    return list(dict.fromkeys([*whole, *starts, *rest]))[:count]


def starts(lines: Sequence[str], count: int) -> list[str]:
    """Stretches from different words on, so that many tokens come first."""
    places = ((line, word.start()) for line in lines for word in regex.finditer(r"\b\w", line[: -_CLAUSE // 4]))
    found = (line[at : at + _CLAUSE] for line, at in places)
    return spaced(list({one[:3]: one for one in found}.values()), count)


def as_question(clause: str) -> str:
    return clause if clause.endswith(("?", "؟", "？")) else regex.sub(r"[\p{Po}\s]+$", "", clause) + "?"


def _topics(lines: Sequence[str], count: int) -> list[str]:
    """Capitalised words inside a line are names or nouns, and long words say more than short ones."""
    words = dict.fromkeys(word for line in lines for word in _WORD.findall(line.partition(" ")[2] or line))
    return sorted(words, key=lambda word: (not word.istitle(), len(word) not in range(7, 16)))[:count]


def open_chat(lines: Sequence[str], questions: Sequence[Question], count: int) -> Task:
    """The user's questions without their contexts, then questions about words of the text, and its clauses."""
    prompts = spaced(list(dict.fromkeys(one.question for one in questions)), count)
    if asking := wording()["asking"].get(nearest_language("\n".join(lines), _CLEAR_LEAD)):
        topics = _topics(lines, (count - len(prompts)) // 2)
        prompts += (asking[n % len(asking)].format(topic) for n, topic in enumerate(topics))
    prompts += map(as_question, clauses(lines, count - len(prompts)))
    language = LanguageCheck("\n".join(prompts))

    def mark(n: int, text: str, ended: bool) -> Marks:
        return {
            "loops": loops(text),
            "ends": ended and bool(text.strip()) and not loops(text),
            "echoes": echoes(prompts[n], text),  # such an answer is good by every other mark
            "language": language.holds(text),
            "broken": "\ufffd" in text,
        }

    return Task(prompts, mark, ROOM, loops, in_chat=True)


def exact_copy(lines: Sequence[str], count: int) -> Task:
    chosen = clauses(lines, count)

    def has_strayed(text: str) -> bool:
        return _has_line(text) or not any(line.startswith(text.strip()) for line in chosen)

    prompts = [wording()["copy"].format(line=line) for line in chosen]
    return Task(prompts, lambda n, text, _: {"exact_copy": _first_line(text) == chosen[n]}, _CLAUSE + 5, has_strayed)


def look_up(lines: Sequence[str], count: int) -> Task:
    words, draw = sorted(set(_WORD.findall("\n".join(lines)))), random.Random(0)
    prompts, wanted = [], []
    for _ in range(count if len(words) >= _LOCKERS else 0):
        leads = [wording()["locker"].format(number=number) for number in draw.sample(range(1, 10), _LOCKERS)]
        held, asked = draw.sample(words, _LOCKERS), draw.randrange(_LOCKERS)
        table = "".join(f"{lead} {word}.\n" for lead, word in zip(leads, held, strict=True))
        prompts.append(table + wording()["recall"] + leads[asked])
        wanted.append(held[asked])
    return Task(
        prompts, lambda n, text, _: {"look_up": _WORD.findall(text)[:1] == [wanted[n]]}, 20, lambda text: "." in text
    )


def _chrf(text: str, references: Sequence[str]) -> float:
    from sacrebleu import sentence_chrf

    return float(sentence_chrf(text, references).score)


def translation(name: str, pairs: Sequence[tuple[str, str]], count: int) -> Task:
    """After two examples. `name` is from_english or into_english."""
    language = nearest_language("\n".join(line for line, _ in pairs), _CLEAR_LEAD) or "the original"
    fitting = [pair for pair in pairs if len(pair[1]) in _TRANSLATED]
    by_length = sorted(fitting if len(fitting) >= count else pairs, key=lambda pair: len(pair[1]))
    chosen = [*by_length[:2], *spaced(by_length[2:], count)]
    leads = [wording()[name].format(line=line, english=english, language=language) for line, english in chosen]
    wanted = [english if name == "into_english" else line for line, english in chosen]
    examples = "".join(f"{lead} {answer}\n\n" for lead, answer in zip(leads[:2], wanted, strict=False))

    def mark(n: int, text: str, _: bool) -> Marks:
        line = _first_line(text)  # a loop of common words can have the chrF of a poor translation
        return {name: _chrf(line, [wanted[n + 2]]), "translation_loops": loops(line)}

    room = max(map(len, wanted), default=0) * 5 // 4
    return Task([examples + lead for lead in leads[2:]], mark, room, lambda text: _has_line(text) or loops(text))


def _words(text: str) -> str:
    """With spaces around them, so that `3` is not found in `308`. Unspaced scripts go by letters."""
    apart = matcher(own=UNSPACED).sub(r" \g<0> ", unicodedata.normalize("NFKC", text).casefold())
    return regex.sub(r"[^\p{L}\p{M}\p{N}]+", " ", f" {apart} ")


def own_task(questions: Sequence[Question], count: int) -> Task:
    """A short answer must occur in the model's. Long ones are compared by chrF."""
    chosen = spaced([one for one in questions if one.answers], count)
    prompts = [f"{one.context}\n\n{one.question}".strip() for one in chosen]
    is_short = not chosen or statistics.median(len(one.answers[0]) for one in chosen) <= _SHORT_ANSWER

    def mark(n: int, text: str, _: bool) -> Marks:
        if is_short:
            return {"answers": any(_words(answer) in _words(text) for answer in chosen[n].answers)}
        return {"answers_chrf": _chrf(text, [answer[:ROOM] for answer in chosen[n].answers])}

    return Task(prompts, mark, ROOM // 2 if is_short else ROOM, loops, in_chat=True)


def random_cuts(lines: Sequence[str], count: int) -> list[tuple[str, str]]:
    """Prompts that end after any word, each with the four words that follow."""
    rows, draw = [row for row in map(str.split, lines) if len(row) > 5], random.Random(0)
    cuts = [(row, draw.randrange(2, min(len(row) - 3, 25))) for row in (draw.choices(rows, k=count) if rows else ())]
    return list(dict.fromkeys((" ".join(row[:n]), " " + " ".join(row[n : n + 4])) for row, n in cuts))


class Page(NamedTuple):
    """A long text, the parts that follow it, and its first parts once more."""

    body: str
    following: list[str]
    repeated: list[str]

    def text(self) -> str:
        return "".join([self.body, *self.following, *self.repeated])


def long_context(text: str, tokenizers: Sequence[LoadedTokenizer], limit: int) -> Page | None:
    """Of 1,000 tokens for every tokenizer or, if that does not fit the context, for the one that needs most."""
    parts = _PART.findall("\n" + text)
    scored = min(_SCORED_PARTS, len(parts) // 2)
    if not scored:
        return None
    # Where the text is too short, English makes up the distance.
    pool = [*parts[:-scored], *(f"\n{line}" for line in english_lines(100))]
    sizes = [list(map(len, one.encode(pool))) for one in tokenizers]
    for choose in (min, max):
        totals = (choose(sum(each[:count]) for each in sizes) for count in range(len(pool)))
        count = next((count for count, total in enumerate(totals) if total >= PAGE_TOKENS), len(pool))
        start = min(count, len(parts) - scored)
        page = Page("".join(pool[:count]), parts[start : start + scored], parts[:scored])
        if all(len(one.encode([page.text()])[0]) < limit for one in tokenizers):
            return page
    return None
