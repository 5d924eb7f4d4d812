"""Text that holds what a model does outside the corpus's language: English, chat and code."""

import random
from itertools import cycle, islice

from tokengraft.distill.teacher import PROMPTS, TeacherText
from tokengraft.model.running import Model
from tokengraft.vocab.scripts import prose_lines

_MOST_TEXTS = 1200
_WORDS = 12


def own_text(teacher: TeacherText, tokens: int, window: int) -> list[str]:
    """About `tokens` of what a causal base writes after the prompts: its answers, prose and code."""
    count = min(max(tokens // window, 8), _MOST_TEXTS)
    chats = teacher.model.chat_prompts(PROMPTS["chat"])
    texts: list[str] = []
    kinds = ("prose", PROMPTS["prose"], 0.45), ("chats", chats, 0.35), ("code", PROMPTS["code"], 0.2)
    for what, prompts, share in kinds:
        chosen = list(islice(cycle(prompts), round(share * count)))
        written = teacher.write(what, chosen, window * 3 // 4, temperature=1)
        texts += (prompt + one.verbatim for prompt, one in zip(chosen, written, strict=True))
    return texts


def built_in_text(model: Model, tokens: int) -> list[str]:
    """An encoder cannot write. It gets sentences in many languages, and runs of its own pieces for all the rest."""
    others = [line for language, lines in prose_lines().items() if language != "English" for line in lines]
    draw = random.Random(0)
    sentences = [*PROMPTS["prose"], *PROMPTS["chat"], *draw.sample(others, 100)]
    ordinary = sorted(model.tokens.pieces.keys() - model.tokens.added)
    # Vocabularies list their commonest pieces first, so ids are drawn by Zipf's law.
    runs = [
        [ordinary[int(len(ordinary) ** draw.random()) - 1] for _ in range(_WORDS)]
        for _ in range(min(tokens // _WORDS // 2, _MOST_TEXTS))
    ]
    repeats = max(1, len(runs) // len(sentences))
    return model.text.readable([*sentences * repeats, *model.tokens.tokenizer.decode_batch(runs)])
