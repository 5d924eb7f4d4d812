"""The measures of a causal model: the bits that it needs for texts, and the answers that it writes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

import numpy as np

from tokengraft.metrics.intervals import paired
from tokengraft.metrics.language import stand_ins
from tokengraft.metrics.models import Generated, Quality
from tokengraft.model import comparing, probes
from tokengraft.model.generating import generate
from tokengraft.model.kinds import UnloadableError
from tokengraft.model.lines import Lines, english_lines
from tokengraft.model.running import Model
from tokengraft.model.text import TextEncoder, is_phrase
from tokengraft.progress import Advance, working
from tokengraft.vocab.load import LoadedTokenizer

_SHOWN = 3  # chats in the target language


@dataclass
class Readings:
    """What one model makes of the lines. By measure, each case has a value, and perhaps a size."""

    values: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    sizes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    next_tokens: list[dict[int, str]] = field(default_factory=list)
    continued: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)  # to the questions that are shown


class CausalMeasures:
    """A quick measure has only bits per byte and samples. With `quoting`, the samples may come from the user's text."""

    def __init__(
        self, lines: Lines, count: int, tokenizers: Sequence[LoadedTokenizer], thorough: bool, quoting: bool
    ) -> None:
        self.lines, self.tokenizers = lines, tokenizers
        self.notes: list[str] = []
        fewer = math.ceil(0.6 * count)
        sources, english = lines.english[:fewer], list(lines.english or english_lines(count))[:fewer]
        self.scored = {
            "plain": ([""] * len(lines.target), lines.target),
            "translation": ([f"English: {line}\nTranslation:\n" for line in sources], lines.target[: len(sources)]),
            "english": ([""] * len(english), english),
        }
        self.chats = probes.wording()["chat"][: max(3, count // 3)]
        self.prompts = comparing.prompts_from(lines.target)
        self.tasks: list[probes.Task] = []
        self.pages: list[str] = []
        self.shown: list[str] = []
        self.starts: list[str] = []
        has_phrases = any(_adds_phrases(tokenizers[0], result) for result in tokenizers[1:])
        self.cuts = probes.random_cuts(lines.target, 2 * count) if thorough and has_phrases else []
        if thorough and lines.target:
            text = [*lines.target, *(line for page in lines.pages for line in page.split("\n") if line)]
            self.tasks, self.pages = self._tasks(text, count), lines.pages or ["\n".join(lines.target)]
            if TextEncoder(tokenizers[0]).adds_no_start:
                self.starts = probes.starts(text, 4 * count)
            built_in = sorted(stand_ins(lines.target), key=lambda line: line != probes.as_question(line))
            asked = self.tasks[0].prompts if quoting else built_in  # whose questions come first
            self.shown = [*asked[:_SHOWN], self.chats[0][0]]

    def _tasks(self, text: Sequence[str], count: int) -> list[probes.Task]:
        lines, more, fewer = self.lines, count * 6 // 5, math.ceil(0.8 * count)
        tasks = [
            probes.open_chat(text, lines.questions, more),
            probes.exact_copy(text, count),
            probes.look_up(text, count),
        ]
        if not find_spec("sacrebleu") and (lines.pairs or lines.questions):
            self.notes.append("Translations and answers need sacrebleu. Install tokengraft with its [torch] extra.")
            return tasks
        tasks += [probes.translation(name, lines.pairs, fewer) for name in ("from_english", "into_english")]
        return [*tasks, probes.own_task(lines.questions, fewer)]

    def read(self, model: Model, name: str) -> Readings:
        found, total = Readings(), sum(len(lines) for _, lines in self.scored.values()) + len(self.pages)
        with working(f"Measuring {name}", total) as advance:
            for key, (prompts, lines) in self.scored.items():
                if lines:
                    found.values[key] = list(comparing.bits(model, prompts, lines, advance))
                    found.sizes[key] = [len(line.encode()) for line in lines]
            if self.cuts:
                prompts, endings = map(list, zip(*self.cuts, strict=True))
                found.values["after_a_cut"] = comparing.bits_after(model, prompts, endings)
                found.sizes["after_a_cut"] = [len(ending.encode()) for ending in endings]
            if self.starts:
                found.values["lost_at_the_start"] = list(comparing.lost_at_the_start(model, self.starts))
            for page in self.pages:
                self._read_page(model, page, found)
                advance(1)
            questions, answers = zip(*self.chats, strict=True)
            found.next_tokens = comparing.likeliest_tokens(model, model.chat_prompts(questions), answers)
        if not all(np.isfinite(values).all() for values in found.values.values()):
            raise UnloadableError(f"the outputs of {name} are not finite")
        with working(f"Asking {name}", sum(len(task.prompts) for task in self.tasks) + len(self.shown)) as advance:
            for task in self.tasks:
                for n, answer in enumerate(self._answers(model, task, advance)):
                    for key, mark in task.mark(n, *answer).items():
                        found.values[key].append(mark)
                        if not isinstance(mark, bool):  # chrF, which is not a share
                            found.sizes[key].append(1)
            if self.shown:
                shown = self.tasks[0]._replace(prompts=self.shown)
                found.answers = [text for text, _ in self._answers(model, shown, advance)]
            found.continued = comparing.continuations(model, self.prompts)
        return found

    def workload(self, model: Model, tokens: LoadedTokenizer) -> tuple[list[str], list[tuple[list[str], int]]]:
        """For a plan: the texts that `read` scores, and its prompts with the tokens that an answer may have."""
        texts = [text for prompts, lines in self.scored.values() for text in (*prompts, *lines)]
        if self.starts:
            length = round(comparing.TOKENS / self._rate(tokens))
            texts += 2 * [start[:length] for start in self.starts]
        pages = (probes.long_context(page, [tokens], model.limit) for page in self.pages)
        texts += [page.text() for page in pages if page] + [text for chat in self.chats for text in chat]
        shown = [self.tasks[0]._replace(prompts=self.shown)] if self.shown else []
        asked = [
            (model.chat_prompts(task.prompts) if task.in_chat else task.prompts, round(task.room * self._rate(tokens)))
            for task in (*self.tasks, *shown)
        ]
        return texts, [*asked, (self.prompts, comparing.TOKENS)]

    def _rate(self, tokens: LoadedTokenizer) -> float:
        """Tokens for a character."""
        return sum(map(len, tokens.encode(self.lines.target))) / sum(map(len, self.lines.target))

    def _read_page(self, model: Model, text: str, found: Readings) -> None:
        if not (page := probes.long_context(text, self.tokenizers, model.limit - len(model.start))):
            return
        keys = ["after_a_page"] * len(page.following) + ["far_copy"] * len(page.repeated)
        parts = [*page.following, *page.repeated]
        for key, part, bits in zip(keys, parts, comparing.bits_of_parts(model, page.body, parts), strict=True):
            found.values[key].append(bits)
            found.sizes[key].append(len(part.encode()))

    def _answers(self, model: Model, task: probes.Task, advance: Advance) -> list[tuple[str, bool]]:
        """Each answer's first characters, and whether it ended within them."""
        if not task.prompts:
            return []

        def enough(text: str) -> bool:
            text = text.rstrip("\ufffd")  # the last character may be unfinished
            return len(text) > task.room or task.enough(text)

        # Only a model that writes no text reaches this many.
        tokens = math.ceil(task.room * max(1, 1.5 * self._rate(model.tokens)))
        prompts = model.chat_prompts(task.prompts) if task.in_chat else task.prompts
        found = []
        for one in generate(model, prompts, tokens, enough=enough, advance=advance):
            text = one.text if one.ended else one.text.rstrip("\ufffd") or one.text
            found.append((text[: task.room], one.ended and len(text) <= task.room))
        return found

    def compare(self, base: Readings, result: Readings) -> Quality:
        shared = [key for key in base.values if len(base.values[key]) == len(result.values.get(key, ()))]
        scores = {key: paired(base.values[key], result.values[key], base.sizes.get(key)) for key in shared}
        same, places = zip(*map(_agreement, base.next_tokens, result.next_tokens), strict=True)
        scores["chat_agreement"] = paired(places, same, places)
        samples = comparing.judged(self.prompts, base.continued, result.continued)
        faulty = [one["fault"] not in (None, one["base_fault"]) for one in samples]
        scores["samples"] = paired(np.zeros(len(faulty)), faulty)  # greedy answers hide what sampling brings out
        chats = [
            Generated(prompt=prompt, base=old, base_fault=_fault(old), adapted=new, fault=_fault(new))
            for prompt, old, new in zip(self.shown, base.answers, result.answers, strict=True)
        ]
        # Any text of some length makes a page, so it is the context that was too short.
        too_long = "far_copy" not in scores and any(len(page) > probes.ROOM for page in self.pages)
        return Quality(
            scores=scores,
            inapplicable=["after_a_page", "far_copy"] if too_long else [],
            generated=[Generated(**sample) for sample in samples],
            chats=chats,
            notes=[*comparing.warnings(samples), *self.notes],
        )


def _adds_phrases(base: LoadedTokenizer, result: LoadedTokenizer) -> bool:
    new = (result.changed_from(base) & result.pieces.keys()).difference(result.added)
    return any(map(is_phrase, TextEncoder(result).texts(sorted(new)).values()))


def _fault(answer: str) -> str | None:
    if "\ufffd" in answer:
        return "is not valid UTF-8"
    return "repeats itself" if probes.loops(answer) else None


def _agreement(base: dict[int, str], result: dict[int, str]) -> tuple[int, int]:
    """At the places where both end a token."""
    places = base.keys() & result.keys()
    return sum(result[place] == base[place] for place in places), len(places)
