"""The one thing to do with a result next, and its command."""

import shlex
from typing import NamedTuple

from tokengraft.metrics.quality import Quality
from tokengraft.report.models import Report
from tokengraft.settings.corpus import ReadOptions
from tokengraft.vocab.names import ID_MAP

_SMALL_LOSS = 0.02
_MOST_SOURCES = 3  # a longer list would push all else off the screen


class Step(NamedTuple):
    text: str
    command: str


def _command(*words: str) -> str:
    return shlex.join(["tokenizer", *words])


def _history(report: Report) -> str:
    """Where a retraining keeps its versions."""
    output = report.settings.get("output", "OUTPUT").rstrip("/")
    return f"{output}/{report.name}" if len(report.settings.get("original", [])) > 1 else output


def _folder(report: Report) -> str:
    if report.version:
        return f"{_history(report)}/versions/{report.version['number']}"
    return report.output or "RESULT"


def _base(report: Report) -> str:
    return report.weights.checkpoint if report.weights else report.base or "BASE"


def _sources(report: Report, key: str) -> list[str]:
    """The run's own sources, with the options that it read them by."""
    given = report.settings.get(key) or []
    words = [f"--{key.replace('_', '-')}", *(given if 0 < len(given) <= _MOST_SOURCES else ["DATA"])]
    for name, value in report.settings.get("reading", {}).items():
        if value != getattr(ReadOptions(), name, value):
            words += [f"--{name.replace('_', '-')}", value]
    return words


def _model_command(report: Report, command: str, *options: str) -> str:
    words = [command, _folder(report), *options]
    if report.model_kind == "absent" and not report.weights:
        words += ["--checkpoint", "MODEL"]
    if report.version:  # which is never written again
        words += ["--output", "DIR"]
    return _command(*words)


def own_text_command(report: Report, *options: str) -> str:
    return _command("evaluate", "--tokenizer", _base(report), _folder(report), "--test-text", "FILE", *options)


def is_rejected(report: Report) -> bool:
    return report.version is not None and report.version.get("promoted") is False


def _is_close_to_base(quality: Quality) -> bool:
    losses = list(quality.losses().values())
    if retrieval := quality.scores.get("retrieval"):
        losses.append(-retrieval.change)
    return max(losses) <= _SMALL_LOSS and quality.broken_samples() <= len(quality.generated) / 2


def _after_trimming(report: Report) -> Step:
    assert report.trim
    if report.trim.sliced:
        return Step("The model is ready. Compare it with its base on your text.", own_text_command(report, "--models"))
    if not report.trim.weight_bytes:
        verify = _command("verify", _folder(report), "--original", _base(report))
        return Step(f"Keep the model's rows that {ID_MAP} lists, then check the folder.", verify)
    settings, words = report.settings, ["trim", "--original", _base(report)]
    for key in ("keep_languages", "config_values"):
        if settings.get(key):
            words += [f"--{key.replace('_', '-')}", *settings[key]]
    if settings.get("keep_text"):
        words += _sources(report, "keep_text")
    if settings.get("vocab_size"):
        words += ["--vocab-size", str(settings["vocab_size"])]
    again = _command(*words, "--weights", "--output", _folder(report))
    return Step("Slice the weights. Until then, the model cannot use this tokenizer.", again)


def _for_use(report: Report, quality: Quality) -> Step:
    folder = _folder(report)
    if quality.kind == "causal" and report.model and report.model.type in ("bpe", "byte-level"):
        convert = _command("gguf", folder, "--output", "model.gguf", "--model", "--llama-cpp", "FOLDER")
        return Step("The model is ready for transformers. For llama.cpp, convert it.", convert)
    verify = _command("verify", folder, "--original", _base(report))
    return Step("The model is ready. Check its folder wherever you copy it.", verify)


def _after_adapting(report: Report) -> Step:
    quality, weights = report.quality, report.weights
    if quality and quality.has_target() and _is_close_to_base(quality):
        return _for_use(report, quality)
    corpus = _sources(report, "training_data")
    if weights and weights.distillation:
        if not quality or not quality.has_target():
            return Step("Compare the model with its base before you use it.", own_text_command(report, "--models"))
        longer = _model_command(report, "distill", *corpus, "--tokens", str(4 * weights.distillation.tokens))
        return Step("The model is not yet as good as its base. Train it longer, or on more text.", longer)
    if report.model_kind != "other":
        train = _model_command(report, "distill", *corpus)
        return Step("The model needs training before it can use this tokenizer.", train)
    if weights:
        verify = _command("verify", "TRAINED", "--original", _base(report))
        return Step("The model needs training, and this kind cannot be distilled. Train it, then check it.", verify)
    rows = _model_command(report, "weights")
    return Step("The model needs training, and this kind cannot be distilled. Write its new rows, then train it.", rows)


def next_step(report: Report) -> Step:
    if is_rejected(report):
        return Step("Find what changed in the corpus or the settings.", _command("versions", _history(report)))
    if report.trim:
        return _after_trimming(report)
    if report.kind == "build":
        compare = _command("evaluate", "--tokenizer", "OTHER", _folder(report), "--test-text", "FILE")
        return Step("Before you train a model on it, compare it with another tokenizer.", compare)
    return _after_adapting(report)
