"""The measures of a model beside its base: what each is called, how it is shown, and how much of it may be lost."""

from typing import Literal, NamedTuple

from tokengraft.metrics.models import Score

Unit = Literal["bits", "share", "chrF", "cosine", "MRR"]
HIGHER, LOWER = 1, -1
_FIGURES = {"bits": "{:.3f}", "share": "{:.1%}", "chrF": "{:.1f}", "cosine": "{:.4f}", "MRR": "{:.3f}"}


class Measure(NamedTuple):
    label: str
    unit: Unit
    better: int
    bar: float | None = None  # the most that may be lost, as `change` counts it

    def change(self, score: Score, value: float) -> float:
        """From the base's figure: as a share of it for bits per byte, and else as a difference."""
        if self.unit == "bits":
            return value / score.base - 1 if score.base else 0.0
        return value - score.base

    def loss(self, score: Score) -> float:
        return round(-self.better * self.change(score, score.result), 6)

    def loss_interval(self, score: Score) -> list[float]:
        return sorted(round(-self.better * self.change(score, end), 6) for end in (score.low, score.high))

    def figure(self, value: float) -> str:
        return _FIGURES[self.unit].format(value)

    def signed(self, change: float) -> str:
        change += 0.0  # no minus before a zero
        if self.unit == "bits":
            return f"{change:+.0%}" if abs(change) >= 1 else f"{change:+.1%}"
        if self.unit == "share":
            return f"{100 * change:+.1f} points"
        return f"{change:+.1f}" if self.unit == "chrF" else f"{change:+.3f}"


# By their keys in `Quality.scores`, in the order in which they are shown. docs/measuring.md defines them.
MEASURES = {
    "loops": Measure("Answers that loop", "share", LOWER, 0.075),
    "ends": Measure("Answers that end", "share", HIGHER, 0.075),
    "echoes": Measure("Answers that only echo the question", "share", LOWER, 0.075),
    "language": Measure("Answers in the question's language", "share", HIGHER, 0.075),
    "broken": Measure("Answers with invalid UTF-8", "share", LOWER, 0.005),
    "samples": Measure("Sampled texts with a new fault", "share", LOWER, 0.5),
    "answers": Measure("Right answers to your questions", "share", HIGHER, 0.05),
    "answers_chrf": Measure("Answers to your questions, chrF", "chrF", HIGHER, 0.7),
    "from_english": Measure("Translation from English, chrF", "chrF", HIGHER, 0.7),
    "into_english": Measure("Translation into English, chrF", "chrF", HIGHER, 0.7),
    "translation_loops": Measure("Translations that loop", "share", LOWER, 0.075),
    "exact_copy": Measure("Lines copied exactly", "share", HIGHER, 0.05),
    "look_up": Measure("Words found in a table", "share", HIGHER, 0.05),
    "lost_at_the_start": Measure("Lines misread at the start of a text", "share", LOWER, 0.005),
    "plain": Measure("Bits per byte of the target language", "bits", LOWER, 0.0),
    "after_a_page": Measure("Bits per byte after a page", "bits", LOWER, 0.01),
    "far_copy": Measure("Bits per byte of lines from a page back", "bits", LOWER, 0.1),
    "after_a_cut": Measure("Bits per byte after a prompt that ends at any word", "bits", LOWER, 0.1),
    "copy": Measure("Bits per byte of a repeated line", "bits", LOWER),  # only in stored reports
    "translation": Measure("Bits per byte of a line after its English", "bits", LOWER),
    "english": Measure("Bits per byte of English", "bits", LOWER, 0.005),
    "chat_agreement": Measure("The base's next token, in English chat", "share", HIGHER),
    "recall": Measure("Recall@1", "share", HIGHER, 0.02),
    "mrr": Measure("MRR@10", "MRR", HIGHER, 0.01),
    "recall_base_index": Measure("Recall@1 in the base's index", "share", HIGHER),
    "mrr_base_index": Measure("MRR@10 in the base's index", "MRR", HIGHER),
    "hits_changed": Measure("Top hits that change there", "share", LOWER),
    "retrieval": Measure("Lines that find their English", "share", HIGHER, 0.005),
    "cosine": Measure("Cosine to the base's vectors", "cosine", HIGHER, 0.02),
    "query_cosine": Measure("Cosine of short queries", "cosine", HIGHER, 0.05),
    "english_cosine": Measure("Cosine of English", "cosine", HIGHER, 0.02),
    "cut": Measure("Texts cut at the length limit", "share", LOWER),
}
