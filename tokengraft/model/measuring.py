"""Comparing models with their base where that is possible, and failing one that lost too much."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Quality
from tokengraft.metrics.readiness import TURNED_OFF, judge
from tokengraft.model import kinds
from tokengraft.model.checkpoint import Checkpoint, list_tensors
from tokengraft.model.kinds import (
    KINDS,
    Folder,
    UnloadableError,
    checkpoint_kind,
    described,
    missing_library,
    tokens_in,
)
from tokengraft.model.lines import FULL, SHORT, Lines, built_in_lines, choose_lines, read_test
from tokengraft.model.questions import read_questions
from tokengraft.model.text import TextEncoder
from tokengraft.report.quality import shortfall
from tokengraft.settings.corpus import ReadOptions
from tokengraft.vocab.names import is_setting

_MOST_ON_A_CPU = 1_500_000_000  # parameters, unless the user asks


def not_measured(reason: str) -> Quality:
    return Quality(measured=False, reason=reason.removesuffix("."))


def obstacle(base: Checkpoint) -> str | None:
    """Why this model cannot be measured here, as far as that is known without loading it."""
    kind = checkpoint_kind(base)
    if not kind:
        return f"{described(base)} is not {KINDS}"
    if library := missing_library(kind):
        return f"{library} is not installed. Install tokengraft with its [torch] extra"
    needed = 2 * kinds.parameters(list_tensors(base.folder)) + kinds.LIBRARIES
    if needed > kinds.available_memory() and needed > kinds.device_memory():
        return f"it is too large for this machine, and needs {needed / 1e9:.1f} GB of free memory"
    return None


def require_measurable(base: Checkpoint, option: str) -> None:
    if reason := obstacle(base):
        raise TokengraftError(f"{option} cannot measure {base.location}: {reason}.")


@contextmanager
def whole(checkpoint: Checkpoint) -> Iterator[Folder]:
    with checkpoint.local() as paths:
        yield overlaid(checkpoint.files, paths)


def overlaid(tokenizer: Mapping[str, bytes], weights: Mapping[str, Path]) -> Folder:
    """The folder that publishing would write."""
    read = {name: path.read_bytes() for name, path in weights.items() if name in tokenizer or is_setting(name)}
    return {**tokenizer, **weights, **read}


def measure_models(
    base: Checkpoint, results: Sequence[Folder], lines: Lines, count: int, asked: bool = False
) -> list[Quality]:
    """Each result beside the base. What cannot be measured says why, as does a short measure that would take long.

    `asked` is for `evaluate`, which writes no file. Only then may the samples quote the user's text.
    """
    if reason := obstacle(base):
        return [not_measured(reason)] * len(results)
    if not lines.target:
        lines = built_in_lines(base.tokens, tokens_in(results[0]), FULL if count > SHORT.lines else SHORT)
    with whole(base) as files:
        try:
            with kinds.running_models("."):
                return _compared(base, files, results, lines, count, asked)
        except (UnloadableError, kinds.OutOfMemoryError) as error:
            reason = str(error)
        except Exception as error:  # of any architecture's own code, which must not cost the user the weights
            reason = f"it fails when it runs ({type(error).__name__}: {' '.join(str(error).split())[:200]})"
    return [not_measured(reason)] * len(results)


def _readable(lines: Lines, base: Folder) -> Lines:
    """One unknown token is cheap to predict, and can stand for a whole word."""
    readable = set(TextEncoder(tokens_in(base)).readable(lines.every_line()))
    usable = [n for n, line in enumerate(lines.target) if line in readable]
    return Lines(
        target=[lines.target[n] for n in usable],
        english=[lines.english[n] for n in usable] if lines.english else [],
        pairs=[pair for pair in lines.pairs if pair[0] in readable],
        pages=["\n".join(line for line in page.split("\n") if not line or line in readable) for page in lines.pages],
        questions=lines.questions,
    )


def _compared(
    base: Checkpoint, files: Folder, results: Sequence[Folder], lines: Lines, count: int, asked: bool
) -> list[Quality]:
    """The models are loaded one after the other."""
    import torch

    from tokengraft.model.causal import CausalMeasures
    from tokengraft.model.running import Model, default_device
    from tokengraft.model.searching import EncoderMeasures

    size, kind = kinds.parameters(list_tensors(base.folder)), checkpoint_kind(base)
    assert kind
    thorough = asked or count > SHORT.lines
    if size > _MOST_ON_A_CPU and not thorough and not torch.cuda.is_available():
        raise UnloadableError("it is too large to run quickly without a GPU. `tokenizer evaluate --models` runs it")
    kinds.release_models()
    # bfloat16's rounding alone changes some of a model's likeliest tokens.
    dtype = torch.float32 if 6 * size + kinds.LIBRARIES < kinds.device_memory() else torch.bfloat16
    usable = _readable(lines, files)
    measures: Any
    if kind == "causal":
        measures = CausalMeasures(usable, count, list(map(tokens_in, [files, *results])), thorough, quoting=asked)
    else:
        measures = EncoderMeasures(usable, count, thorough)

    def read(folder: Folder, name: str) -> Any:
        kinds.release_models()
        return measures.read(Model(folder, kind, default_device(), dtype), name)

    before = read(files, "the base")
    found: list[Quality] = [measures.compare(before, read(result, "the result")) for result in results]
    unread = len(lines.target) - len(usable.target)
    notes = [f"The base cannot read {unread} of the {len(lines.target)} lines, which are left out."] if unread else []
    shared = {"measured": True, "kind": kind, "text": lines.name, "digest": lines.digest()}
    return [one.model_copy(update=shared | {"notes": one.notes + notes}) for one in found]


def excess_loss(quality: Quality | None, percent: float | None) -> str | None:
    """Why the model is not ready, with this as its bar. One that could not be measured does not pass."""
    if percent is None:
        return None
    if not quality or not quality.measured:
        return f"the model was not measured: {quality.reason if quality else TURNED_OFF}"
    readiness = judge(quality, percent)
    return None if readiness.ready else f"the model is not ready. {shortfall(readiness)}"


def require_quality(quality: Quality | None, percent: float | None) -> None:
    if cause := excess_loss(quality, percent):
        remedy = "Mend that, or leave out"
        if judge(quality, percent).failed:
            remedy = "Distil the model, on more tokens or text, or change"
        elif quality and quality.measured:
            remedy = "Give a longer --test-text that the base can read, or leave out"
        raise TokengraftError(f"Nothing was written: {cause}. {remedy} --max-model-loss.")


def evaluate_models(
    locations: Sequence[str],
    test: Sequence[str],
    translations: Sequence[str],
    reading: ReadOptions,
    count: int | None = None,
    questions: str | None = None,
) -> list[Quality]:
    """Each model after the first, beside the first."""
    if len(locations) < 2:
        raise TokengraftError("--models compares models with a base. Give --tokenizer BASE RESULT.")
    base, *results = checkpoints = list(map(Checkpoint, locations))
    require_measurable(base, "--models")
    if len(set(map(checkpoint_kind, checkpoints))) > 1:
        named = ", ".join(dict.fromkeys(described(one).rstrip(",") for one in checkpoints))
        raise TokengraftError(f"These models are of different kinds ({named}). Give a base and models made from it.")
    size = FULL._replace(lines=count or FULL.lines)
    text, english = read_test(test, next(iter(translations), None), reading)
    lines = choose_lines("the test text", text, english, size, read_questions(questions, reading))
    with ExitStack() as stack:
        folders = [stack.enter_context(whole(one)) for one in results]
        measured = measure_models(base, folders, lines, size.lines, asked=True)
    if not measured[0].measured:
        raise TokengraftError(f"--models cannot measure these models: {measured[0].reason}.")
    return measured
