"""What a model does beside its base, and how it was trained, as `report.json` holds them."""

from typing import Literal

from tokengraft.metrics.models import Record

BITS = ("plain", "copy", "translation", "english")  # in bits per byte, where less is better


class Generated(Record):
    """How the base and the adapted model go on from a prompt, and what is wrong with each text."""

    prompt: str
    base: str
    base_fault: str | None
    adapted: str
    fault: str | None


class Score(Record):
    base: float
    result: float
    low: float  # with `high`, a 95% interval for the result, given the base's figure on the same lines
    high: float
    lines: int
    worst: float | None = None  # of one line

    @property
    def change(self) -> float:
        return self.result / self.base - 1 if self.base else 0.0


class Quality(Record):
    measured: bool = True
    reason: str = ""  # why not
    kind: Literal["causal", "sentence", "masked"] | None = None
    text: str = ""  # what the target language's lines are
    scores: dict[str, Score] = {}
    generated: list[Generated] = []
    notes: list[str] = []

    def has_target(self) -> bool:
        """Whether it was measured on the target language."""
        return "plain" in self.scores or "cosine" in self.scores

    def broken_samples(self) -> int:
        return sum(one.fault not in (None, one.base_fault) for one in self.generated)

    def losses(self) -> dict[str, float]:
        """What `--max-model-loss` bounds, as shares."""
        found = {}
        for name, score in self.scores.items():
            if name in ("plain", "english"):
                found[name] = score.change
            elif name in ("cosine", "english_cosine"):
                found[name] = -score.change
        return found


class Checked(Record):
    """The state of a training, at one of the points at which it is checked."""

    tokens: int
    training: float | None  # the loss for each token, since the last point
    held_out: float
    kept: float | None  # the same measure, on text that is to stay as it was


class Distillation(Record):
    tokens: int
    steps: int
    rows_only: bool
    lora_layers: int
    trained_values: int
    unseen_pieces: int
    measure: str  # what `held_out` and `kept` are in
    curve: list[Checked]
    best_tokens: int  # where the written checkpoint was taken
    device: str
    dtype: str
    processes: int
