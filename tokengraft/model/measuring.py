"""Comparing models with their base where that is possible, and failing one that lost too much."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tokengraft.corpus.read.readers import read_lines
from tokengraft.errors import TokengraftError
from tokengraft.metrics.models import Quality
from tokengraft.model import kinds
from tokengraft.model.checkpoint import Checkpoint, architecture, list_tensors
from tokengraft.model.kinds import KINDS, Folder, UnloadableError, kind_of, missing_library, tokens_in
from tokengraft.model.lines import FULL, SHORT, Lines, built_in_lines, choose_lines
from tokengraft.settings.corpus import ReadOptions
from tokengraft.vocab.names import is_setting

_MOST_ON_A_CPU = 1_500_000_000  # parameters, unless the user asks
TURNED_OFF = "it was turned off"
_NAMES = {
    "plain": "bits per byte on the target language rose",
    "english": "bits per byte on English rose",
    "cosine": "the mean cosine to the base's vectors fell",
    "english_cosine": "the mean cosine to the base's vectors of English fell",
}


def not_measured(reason: str) -> Quality:
    return Quality(measured=False, reason=reason.removesuffix("."))


def obstacle(base: Checkpoint) -> str | None:
    """Why this model cannot be measured here, as far as that is known without loading it."""
    kind = kind_of(base.config, base.folder.names)
    if not kind:
        return f"{architecture(base.config)} is not {KINDS}"
    if library := missing_library(kind):
        return f"{library} is not installed. Install tokengraft with its [torch] extra"
    needed = 2 * kinds.parameters(list_tensors(base.folder)) + kinds.LIBRARIES
    if needed > kinds.available_memory():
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
    """Each result beside the base. What cannot be measured says why, as does a short measure that would take long."""
    if reason := obstacle(base):
        return [not_measured(reason)] * len(results)
    if not lines.target:
        lines = built_in_lines(base.tokens, tokens_in(results[0]), FULL if count > SHORT.lines else SHORT)
    with whole(base) as files:
        try:
            with kinds.running_models("."):
                return _compared(base, files, results, lines, count, asked or count > SHORT.lines)
        except (UnloadableError, kinds.OutOfMemoryError) as error:
            reason = str(error)
        except Exception as error:  # of any architecture's own code, which must not cost the user the weights
            reason = f"it fails when it runs ({type(error).__name__}: {' '.join(str(error).split())[:200]})"
    return [not_measured(reason)] * len(results)


def _compared(
    base: Checkpoint, files: Folder, results: Sequence[Folder], lines: Lines, count: int, asked: bool
) -> list[Quality]:
    import torch

    from tokengraft.model.comparing import Comparison

    size, kind = kinds.parameters(list_tensors(base.folder)), kind_of(base.config, base.folder.names)
    assert kind
    if size > _MOST_ON_A_CPU and not asked and not torch.cuda.is_available():
        raise UnloadableError("it is too large to run quickly without a GPU. `tokenizer evaluate --models` runs it")
    # bfloat16's rounding alone changes some of a model's likeliest tokens.
    free = torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else kinds.available_memory()
    dtype = torch.float32 if 6 * size + kinds.LIBRARIES < free else torch.bfloat16
    comparison = Comparison(files, kind, lines, count, dtype)
    return [comparison.quality(result) for result in results]


def excess_loss(quality: Quality | None, percent: float | None) -> str | None:
    """What is over the limit, in words. A model that could not be measured does not pass."""
    if percent is None:
        return None
    if not quality or not quality.measured:
        return f"the model was not measured: {quality.reason if quality else TURNED_OFF}"
    losses = quality.losses()
    if not losses.keys() & {"plain", "cosine"}:
        return "the model was not measured on the target language, for want of a text that the base can read"
    over = [f"{_NAMES[name]} by {loss:.2%}" for name, loss in losses.items() if loss > percent / 100]
    return f"{' and '.join(over)}, against a limit of {percent:g}%" if over else None


def require_quality(quality: Quality | None, percent: float | None) -> None:
    if cause := excess_loss(quality, percent):
        remedy = "Distil the model, on more tokens or text" if quality and quality.losses() else "Mend that"
        raise TokengraftError(f"Nothing was written: {cause}. {remedy}, or change --max-model-loss.")


def evaluate_models(
    locations: Sequence[str],
    test: Sequence[str],
    translations: Sequence[str],
    reading: ReadOptions,
    count: int | None = None,
) -> list[Quality]:
    """Each model after the first, beside the first."""
    if len(locations) < 2:
        raise TokengraftError("--models compares models with a base. Give --tokenizer BASE RESULT.")
    base, *results = checkpoints = list(map(Checkpoint, locations))
    require_measurable(base, "--models")
    if len({kind_of(one.config, one.folder.names) for one in checkpoints}) > 1:
        named = ", ".join(dict.fromkeys(architecture(one.config) for one in checkpoints))
        raise TokengraftError(f"These models are of different kinds ({named}). Give a base and models made from it.")
    size = FULL._replace(lines=count or FULL.lines)
    english = read_lines(translations, reading) if translations else None
    lines = choose_lines("the test text", read_lines(test, reading), english, size)
    with ExitStack() as stack:
        folders = [stack.enter_context(whole(one)) for one in results]
        measured = measure_models(base, folders, lines, size.lines, asked=True)
    if not measured[0].measured:
        raise TokengraftError(f"--models cannot measure these models: {measured[0].reason}.")
    return measured
