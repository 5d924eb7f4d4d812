"""All that a run will read: the budget, the windows of each step, and those held out to choose a checkpoint by."""

import math
import random
import tomllib
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import accumulate, cycle, islice

from tokengraft.distill.sampling import Example, Parts, Window, example, plan, windows
from tokengraft.distill.settings import Recipe
from tokengraft.errors import TokengraftError
from tokengraft.model.generating import generate
from tokengraft.model.running import Model
from tokengraft.model.text import TextEncoder
from tokengraft.progress import working
from tokengraft.vocab.scripts import prose_lines

_PROMPTS = tomllib.loads(files("tokengraft.distill").joinpath("prompts.toml").read_text(encoding="utf-8"))
_BATCH = 48
_MOST_TEXTS = 1200
_WORDS = 12


def own_text(model: Model, tokens: int, window: int) -> list[str]:
    """About `tokens` of what a causal base writes after the prompts: its answers, prose and code, and in that style."""
    prompts = [_PROMPTS["prose"], model.chat_prompts(_PROMPTS["chat"]), _PROMPTS["code"]]
    count = min(max(tokens // window, 8), _MOST_TEXTS)
    texts: list[str] = []
    with working("Sampling the base's own text", count) as advance:
        for group, share in zip(prompts, (0.45, 0.35, 0.2), strict=True):
            chosen = list(islice(cycle(group), round(share * count)))
            for at in range(0, len(chosen), _BATCH):
                batch = chosen[at : at + _BATCH]
                written = generate(model, batch, window * 3 // 4, temperature=1, seed=at)
                texts += (prompt + one.verbatim for prompt, one in zip(batch, written, strict=True))
                advance(len(batch))
    return texts


def built_in_text(model: Model, tokens: int) -> list[str]:
    """An encoder cannot write. It gets sentences in many languages, and runs of its own pieces for all the rest."""
    others = [line for language, lines in prose_lines().items() if language != "English" for line in lines]
    draw = random.Random(0)
    sentences = [*_PROMPTS["prose"], *_PROMPTS["chat"], *draw.sample(others, 100)]
    ordinary = sorted(model.tokens.pieces.keys() - model.tokens.added)
    # Vocabularies list their commonest pieces first, so ids are drawn by Zipf's law.
    runs = [
        [ordinary[int(len(ordinary) ** draw.random()) - 1] for _ in range(_WORDS)]
        for _ in range(min(tokens // _WORDS // 2, _MOST_TEXTS))
    ]
    repeats = max(1, len(runs) // len(sentences))
    return model.text.readable([*sentences * repeats, *model.tokens.tokenizer.decode_batch(runs)])


_FEWEST_TOKENS = 1000
_SMALLEST_BUDGET = 50_000
_EPOCHS = 4
_FEWEST_CHARACTERS, _CHARACTERS_PER_TOKEN = 6_500_000, 16  # of the text in which rare pieces are looked for
_STEPS, _SMALLEST_STEP, _LARGEST_STEP = 1200, 256, 8192  # a larger budget takes larger steps, not more of them
_LONGEST_WINDOW = 512
_HELD_OUT_TOKENS = 1000


@dataclass
class Text:
    passages: Sequence[str]
    keep: Sequence[str] = ()


class Course:
    def __init__(
        self, model: Model, encoder: TextEncoder, parts: Parts, text: Text, recipe: Recipe, tokens: int | None
    ) -> None:
        self.model, self.encoder, self.parts = model, encoder, parts
        wanted = tokens or max(recipe.tokens_per_row * len(parts), _SMALLEST_BUDGET)
        step = min(max(wanted // _STEPS, _SMALLEST_STEP), _LARGEST_STEP)
        size = min(recipe.window * step // _SMALLEST_STEP, _LONGEST_WINDOW, model.limit // 2)
        passages = _first(text.passages, max(_FEWEST_CHARACTERS, _CHARACTERS_PER_TOKEN * wanted))
        with working("Reading the text"):
            self.pool, self.held_out = _split(self._target_windows(passages, size), parts)
        self.tokens = tokens or min(wanted, _EPOCHS * sum(len(window.ids) for window in self.pool))
        self.kept, self.held_out_kept = self._kept_windows(text.keep, int(recipe.kept * self.tokens), size)
        self.steps = plan(self.pool, self.kept, parts, recipe, self.tokens, step)

    def _target_windows(self, passages: Sequence[str], size: int) -> list[Window]:
        if self.model.kind != "causal":
            passages = [line for passage in passages for line in passage.split("\n")]
        found = windows(passages, self.encoder, size)
        if self.model.kind != "causal":  # the base's states for unknown tokens would teach the new ones to mean nothing
            readable = set(self.model.text.readable([window.text for window in found]))
            if len(readable) < len({window.text for window in found}) / 10:
                raise TokengraftError(
                    "The base reads most of this text as unknown tokens, so it has nothing to teach. "
                    "Use --weights, and pretrain the result on the text."
                )
            found = [window for window in found if window.text in readable]
        if (count := sum(len(window.ids) for window in found)) < _FEWEST_TOKENS:
            raise TokengraftError(
                f"Too little text to train on: {count:,} tokens, apart from the test lines. "
                f"Give at least {_FEWEST_TOKENS:,} in --training-data, and far more for a good model."
            )
        return found

    def _kept_windows(self, given: Sequence[str], tokens: int, size: int) -> tuple[list[Window], list[Window]]:
        if not tokens:
            return [], []
        is_causal = self.model.kind == "causal"
        texts = own_text(self.model, tokens, size) if is_causal else built_in_text(self.model, tokens)
        own = [Window(text, one.ids) for text, one in zip(texts, self.encoder.encode(texts), strict=True)]
        own, held_out = _split([window for window in own if window.ids])
        # The user's text gets half of the share.
        users = windows(self.model.text.readable(given), self.encoder, size)
        repeats = max(1, len(users) // len(own)), max(1, len(own) // max(1, len(users)))
        kept = own * repeats[0] + users * repeats[1]
        return [window._replace(kept=True) for window in kept], [window._replace(kept=True) for window in held_out]

    def some(self, *, kept: bool) -> list[Window]:
        """Enough windows of one kind to show what its states are like."""
        found = self.kept if kept else self.pool
        return random.Random(0).sample(found, min(len(found), 64))

    def examples(self, chosen: Sequence[Window]) -> list[Example]:
        halves = [_first_half(window.text) if window.repeated else None for window in chosen]
        texts = [f"{half}\n{half}" if half else window.text for window, half in zip(chosen, halves, strict=True)]
        made = []
        encoded = zip(self.encoder.encode(texts), self.model.text.encode(texts), strict=True)
        for window, half, (student, teacher) in zip(chosen, halves, encoded, strict=True):
            before, after = self.model.text.specials
            if self.model.kind == "causal":
                before, after = self.model.opening(window.text), []
            one = example(student, teacher, self.parts, before, after, self.model.limit)
            one.kept = window.kept
            if half:
                one.repeated_at = len(before) + sum(end <= len(half) for _, end in student.offsets)
            made.append(one)
        return [one for one in made if len(one.student) > 1]

    @property
    def unseen(self) -> int:
        """The number of new pieces that no step reads."""
        return len(self.parts.keys() - {i for step in self.steps for window in step for i in window.ids})


def _first(passages: Sequence[str], characters: int) -> Sequence[str]:
    return passages[: bisect(list(accumulate(map(len, passages))), characters) + 1]


def _first_half(text: str) -> str:
    middle = len(text) // 2
    return text[: max(text.rfind(" ", middle // 2, middle + 1), 0) or middle + 1].rstrip()


def _split(found: Sequence[Window], new: Parts | None = None) -> tuple[list[Window], list[Window]]:
    """Those to train on, and up to a tenth to hold out."""
    held_out: dict[str, Window] = {}
    for window in random.Random(0).sample(found, math.ceil(len(found) / 10)):
        if sum(len(one.ids) for one in held_out.values()) >= _HELD_OUT_TOKENS:
            break
        held_out[window.text] = window
    rest = [window for window in found if window.text not in held_out]
    if not rest:
        raise TokengraftError("Too little text to train on, once some is held out. Give more in --training-data.")
    if new and not any(i in new for window in rest for i in window.ids):
        raise TokengraftError("None of the new pieces occurs in the text. Give the corpus that they were learnt from.")
    return rest, list(held_out.values())
