"""Text on which the model is to stay as it was, with no data from the user."""

import random
import tomllib
from importlib.resources import files
from itertools import cycle, islice

from tokengraft.model.running import Model
from tokengraft.progress import working
from tokengraft.vocab.samples import prose_lines

_PROMPTS = tomllib.loads(files("tokengraft.distill").joinpath("prompts.toml").read_text(encoding="utf-8"))
_BATCH, _TOP_K = 48, 50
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
                texts += map(str.__add__, batch, model.continuations(batch, window * 3 // 4, _TOP_K, seed=at))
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
