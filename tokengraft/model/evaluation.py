"""Comparing any models with a base, without Prefect."""

from collections.abc import Sequence
from contextlib import ExitStack

from tokengraft.corpus.read.readers import read_lines
from tokengraft.errors import TokengraftError
from tokengraft.metrics.quality import Quality
from tokengraft.model.kinds import kind_of
from tokengraft.model.lines import FULL, choose_lines
from tokengraft.model.measuring import measure_models, require_measurable, whole
from tokengraft.model.weights.checkpoint import Checkpoint
from tokengraft.model.weights.tables import architecture
from tokengraft.settings.corpus import ReadOptions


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
