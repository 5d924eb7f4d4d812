"""What a run will cost, from a few of its real steps, and the budget that fits a time."""

import math
import random
import resource
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

import torch
from accelerate.utils import broadcast

from tokengraft.distill.sampling import token_count
from tokengraft.distill.settings import Plan
from tokengraft.distill.teacher import TeacherText
from tokengraft.distill.training import Training
from tokengraft.errors import TokengraftError
from tokengraft.model.causal import CausalMeasures
from tokengraft.model.generating import Written, batch_rows, generate
from tokengraft.model.lines import Lines
from tokengraft.model.running import Model
from tokengraft.model.searching import EncoderMeasures
from tokengraft.progress import working
from tokengraft.vocab.load import LoadedTokenizer

Request = tuple[Sequence[str], int]  # prompts, and the room for each answer in tokens
_USED = 0.7  # the share of its room that an answer takes
_TIMED_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 4, 3, 30
_LONG = 768  # tokens of a text, past which attention makes each one dearer
_ROWS, _PROMPT, _CALLS = 16, 48, 6  # of the writing that is timed
_CHECKS_SHARE = 0.15  # of a limited time


class StandIn(TeacherText):
    """Notes what the base would be asked to write, and answers with stretches of the corpus."""

    def __init__(self, model: Model, passages: Sequence[str]) -> None:
        self.model, self.requests = model, list[Request]()
        self.rows = model.tokens.encode(list(passages[:500]))

    def write(self, what: str, prompts: Sequence[str], tokens: int, temperature: float = 0) -> list[Written]:
        self.requests.append((prompts, tokens))
        rows = random.Random(len(self.requests)).choices(self.rows, k=len(prompts))
        texts = self.model.tokens.tokenizer.decode_batch([row[: math.ceil(_USED * tokens)] for row in rows])
        return [Written(text, True, text) for text in (text.replace("\ufffd", "") for text in texts)]


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Costs:
    """In seconds. `reading` is what planning the steps took. Unless `thorough`, no long text is timed."""

    def __init__(
        self,
        training: Training,
        teacher: StandIn,
        reading: float,
        measured: tuple[Lines, int] | None,
        tokens: LoadedTokenizer,
        thorough: bool,
    ) -> None:
        self._training, self._model, self.reading = training, teacher.model, reading
        with working("Timing a few steps"):
            self.steps = self._time_steps(thorough)
            self.check = self._time_check()
            with training.loss.student.as_teacher():
                self._time_base(teacher.rows)
        self.sampling = sum(self._writing(*request, self._model.tokens) for request in teacher.requests)
        self.sampling /= 1 if self._model.is_sharded else training.processes.num_processes
        self.measuring = sum(self._measuring(*measured, one) for one in (self._model.tokens, tokens)) if measured else 0

    def _timed(self, work: Callable[[], object]) -> float:
        """By the first process's clock, so that all decide the same."""
        began = _now()
        work()
        return float(broadcast(torch.tensor(_now() - began, device=self._model.device)))

    def _step(self, number: int, most: int | None = None) -> None:
        self._training.gradients(self._training.data.step(number)[:most])
        self._training.optimizer.step(0)

    def _time_steps(self, thorough: bool) -> float:
        steps = self._training.data.steps
        sizes, longest = list(map(token_count, steps)), [max(len(one.ids) for one in step) for step in steps]
        long = [step for step, length in enumerate(longest) if thorough and length > _LONG]
        usual = [step for step, length in enumerate(longest) if length <= _LONG] or list(range(len(steps)))
        self._step(usual[0], 1)  # the first is slow
        seconds, tokens = 0.0, 0
        for n, step in enumerate(random.Random(0).sample(usual, min(len(usual), _MOST_STEPS))):
            if n < (_FEWEST_STEPS if thorough else 1) or seconds < _TIMED_SECONDS:
                seconds, tokens = seconds + self._timed(partial(self._step, step)), tokens + sizes[step]
        in_long = sum(sizes[step] for step in long)
        total = seconds / tokens * (self._training.read[-1] - in_long)
        if long:  # it also sets the peak of the memory
            step = max(long, key=longest.__getitem__)
            total += self._timed(partial(self._step, step)) / sizes[step] * in_long
        return total

    @torch.no_grad()
    def _time_check(self) -> float:
        examples = [one for kind in self._training.held_out for one in kind]
        some = examples[:: max(1, len(examples) // 6)]
        share = sum(len(one.student) for one in some) / sum(len(one.student) for one in examples)
        return self._timed(lambda: self._training.loss.held_out(some)) / share

    def _time_base(self, rows: Sequence[list[int]]) -> None:
        """The seconds to read a token, and those of a call that writes one: for itself, and for each of its rows."""
        model, text = self._model, [i for row in rows[:_ROWS] for i in row][:_PROMPT]
        self._read = self._timed(lambda: model.states([text] * (_ROWS // 2))) / (len(text) * _ROWS // 2)
        if model.kind != "causal":
            return
        calls, ends = [], list[float]()
        for count in (1, _ROWS):
            ends.clear()
            with model.head.register_forward_hook(lambda *_: ends.append(_now())):
                generate(model, [model.tokens.tokenizer.decode(text)] * count, _CALLS, temperature=1, top_k=2000)
            calls.append(median([end - start for start, end in pairwise(ends)] or [0]))
        self._call, self._row = calls[0], max(0, calls[1] - calls[0]) / (_ROWS - 1)

    def _writing(self, prompts: Sequence[str], room: int, tokens: LoadedTokenizer) -> float:
        lengths = list(map(len, tokens.encode(list(prompts))))
        calls = room * math.ceil(len(prompts) / batch_rows(self._model, max(lengths, default=0) + room))
        return sum(lengths) * self._read + calls * self._call + _USED * room * len(prompts) * self._row

    def _measuring(self, lines: Lines, count: int, tokens: LoadedTokenizer) -> float:
        if self._model.kind != "causal":
            texts = [text for texts, _ in EncoderMeasures(lines, count, True).texts.values() for text in texts]
            return self._read * sum(min(len(row), self._model.limit) for row in tokens.encode(texts))
        texts, requests = CausalMeasures(lines, count, [tokens], True, False).workload(self._model, tokens)
        return self._read * sum(map(len, tokens.encode(texts))) + sum(self._writing(*one, tokens) for one in requests)

    def fit(self, minutes: float, spent: float) -> dict[str, Any]:
        """The config's fields for a run that ends after so many minutes, of which `spent` seconds are gone."""
        data, asked = self._training.data, self._training.read[-1]
        agreed = broadcast(torch.tensor([spent + self.reading + self.measuring, self.sampling]).to(self._model.device))
        fixed, sampling = agreed.tolist()
        left = 60 * minutes - fixed
        checks = max(1, min(data.config.checks, int(_CHECKS_SHARE * left / self.check)))
        tokens = int(asked * (left - (checks + 1) * self.check) / (self.steps + sampling))
        if tokens < asked / len(data.steps):
            needed = math.ceil((fixed + 2 * self.check + self.steps / len(data.steps)) / 60)
            measuring = ", or add --no-measure-model" if self.measuring > fixed / 4 else ""
            raise TokengraftError(f"--minutes {minutes:g} leaves no time to train. Give over {needed}{measuring}.")
        tokens = min(tokens, data.config.tokens or data.most_tokens)
        return {"tokens": tokens, "checks": checks, "seconds": left - self.check - sampling * tokens / asked}

    def plan(self, loading: float, minutes: float | None) -> Plan:
        asked, device = self._training.read[-1], self._model.device
        steps, checks, share = len(self._training.data.steps), self._training.config.checks, 1.0
        if minutes:
            fitted = self.fit(minutes, loading)
            checks, share = fitted["checks"], fitted["tokens"] / asked
        parts = {
            "preparing": loading + self.reading,
            "sampling": share * self.sampling,
            "training": share * self.steps + (min(checks, steps) + 1) * self.check,
            "measuring": self.measuring,
        }
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if device.type == "cuda":
            memory = torch.cuda.max_memory_reserved(device)
        size = {"tokens": round(share * asked), "steps": math.ceil(share * steps)}
        return Plan(**size, device=device.type, memory_bytes=memory, parts=parts)
