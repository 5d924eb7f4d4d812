"""The numbers that distillation goes by. docs/training.md gives the reasons."""

from dataclasses import dataclass

from tokengraft.model.kinds import Kind


@dataclass(frozen=True)
class Recipe:
    tokens_per_row: int  # the default budget
    window: int  # tokens in one text, in a short run
    rows_rate: float  # as a share of a typical value in the embeddings
    lora_rate: float  # as a share of a layer's gain, before it is divided by the root of the steps
    hard: float = 0.5  # the weight of the true next token, against the teacher's
    states: float = 1.0  # the weight of the hidden states
    kept: float = 0.2  # the share of text on which the model is to stay as it was
    kept_weight: float = 2.0  # of the next token's loss there
    damped: int = 16  # the main directions of the last states, along which the output rows move less
    unread: int = 96  # the main directions of a layer's inputs in kept text, which LoRA does not read
    repeated: float = 0.0  # the share of texts that are read twice over


RECIPES: dict[Kind, Recipe] = {
    "causal": Recipe(tokens_per_row=250, window=64, rows_rate=0.05, lora_rate=0.01, repeated=0.2),
    "sentence": Recipe(tokens_per_row=100, window=14, rows_rate=0.08, lora_rate=0.03, states=2.0),
    "masked": Recipe(tokens_per_row=200, window=48, rows_rate=0.05, lora_rate=0.01),
}
