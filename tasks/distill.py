"""The tasks that train a model, and that compare it with its base."""

from datetime import UTC, datetime
from typing import Any

from tokengraft.corpus.stages import FileList
from tokengraft.distill import VERSION, stages
from tokengraft.distill.settings import DistillSettings
from tokengraft.metrics.models import Quality
from tokengraft.model import stages as quality
from tokengraft.model.stages import CheckpointRef, HasFiles, ModelFiles
from tokengraft.results.destination import Destination
from tokengraft.storage.store import Store
from tokengraft.tasks.caching import cached, uncached
from tokengraft.tasks.publish import announce
from tokengraft.tasks.run import require_not_cancelled


def _text_key(**parameters: Any) -> dict[str, Any]:
    return {name: [len(one.sources), one.fingerprint] for name, one in parameters.items() if isinstance(one, FileList)}


def _distill_key(
    checkpoint: CheckpointRef, tokenizer: HasFiles, text: quality.ModelText, options: Any = None, **_: Any
) -> dict[str, Any]:
    model = [checkpoint.location, checkpoint.fingerprint, checkpoint.libraries]
    return {
        "checkpoint": model,
        "tokenizer": tokenizer.files,
        "text": text.trained(),
        "options": options and options.identity(),
    }


def _measure_key(checkpoint: CheckpointRef, tokenizer: HasFiles, **_: Any) -> dict[str, Any]:
    model = [checkpoint.fingerprint, checkpoint.libraries, checkpoint.obstacle]
    return {"checkpoint": model, "tokenizer": tokenizer.files}


def _publish_model(
    store: Store, settings: DistillSettings, destination: Destination, weights: ModelFiles, measured: Quality | None
) -> dict[str, Any]:
    started = datetime.now(UTC)
    require_not_cancelled()
    written = stages.publish_model(store, settings, destination, weights, measured)
    announce(written, started, cached=False)
    return written


choose_text = cached(quality.choose_text, "choose text", version=3, key=_text_key)
distill_model = cached(stages.distill, "distill", "{checkpoint.name}", version=VERSION, key=_distill_key)
calibrate = cached(stages.calibrate, "calibrate", "{checkpoint.name}", version=3, key=_distill_key)
measure_model = cached(quality.measure_model, "measure model", "{checkpoint.name}", version=4, key=_measure_key)
plan_training = uncached(stages.plan, "plan", "{checkpoint.name}")
open_folder = uncached(stages.open_folder, "open folder")
store_tokenizer = uncached(stages.store_tokenizer, "fetch")
inspect_teacher = uncached(stages.inspect_teacher, "inspect")
publish_model = uncached(_publish_model, "publish")
