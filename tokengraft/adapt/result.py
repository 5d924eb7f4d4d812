"""What an adaptation's stages found, as its files and its report."""

import hashlib
import json
from dataclasses import dataclass

from tokengraft.adapt.settings import Goal, Settings
from tokengraft.adapt.sources import Gains
from tokengraft.adapt.stages import Classified, Exported, Replaced
from tokengraft.corpus.stages import CorpusRef, FileList
from tokengraft.metrics.models import Evaluation
from tokengraft.metrics.quality import Quality
from tokengraft.model.measuring import TURNED_OFF, not_measured
from tokengraft.model.stages import ROWS_NOTE, ModelFiles
from tokengraft.output.local_paths import short_names
from tokengraft.report.models import Corpus, Pieces, Report, Scripts
from tokengraft.results.base import Base
from tokengraft.storage.store import Artifacts, library_versions
from tokengraft.vocab.names import ID_MAP, TABLE


@dataclass
class Adaptation:
    """What the stages found for one base. A merge has no corpus."""

    settings: Goal
    base: Base
    classified: Classified
    replaced: Replaced
    exported: Exported
    evaluation: Evaluation
    weights: ModelFiles | None = None
    listing: FileList | None = None
    corpus: CorpusRef | None = None
    gains: Gains | None = None
    quality: Quality | None = None

    def files(self) -> Artifacts:
        return self.base.inherited("adapt") | self.exported.files | (self.weights.files if self.weights else {})

    def _named_evaluation(self) -> Evaluation:
        """With the name of each source in place of its number."""
        evaluation = self.evaluation
        if not isinstance(self.settings, Settings) or not evaluation.after:
            return evaluation.model_copy(update={"text": None})
        tests, training = self.settings.test_text, self.settings.training_data
        given = tests or [source.name for source in (self.gains.sources if self.gains else [])]
        # Held-out lines that were not told apart have a name only if they are all of one source.
        names = short_names(given or training) if given or len(training) == 1 else [""]
        sources = [part.model_copy(update={"name": given[int(part.name) - 1]}) for part in evaluation.sources]
        targets = [part.model_copy(update={"name": names[int(part.name) - 1]}) for part in evaluation.targets]
        text = "test text" if tests else "held-out text"
        return evaluation.model_copy(update={"text": text, "sources": sources, "targets": targets})

    def report(self) -> Report:
        replacement, exported = self.replaced.replacement, self.exported
        by_name = json.dumps({name: file.digest for name, file in self.base.files.items()}, sort_keys=True)
        digests, corpus = {"base": hashlib.sha256(by_name.encode()).hexdigest()}, None
        if self.corpus and self.listing:
            digests["corpus"] = self.corpus.words.digest
            summary = self.corpus.summary
            corpus = Corpus(**dict(summary) | {"notes": summary.notes + self.listing.notes})
            if self.gains:
                corpus.sources = self.gains.sources
        rows = [] if self.weights else [ROWS_NOTE.format(replacement.pieces["new"] + len(exported.added_tokens))]
        if ID_MAP in self.base.tables:
            rows.append(f"{ID_MAP} is carried over from the trimming. The ids in {TABLE} have other pieces now.")
        return Report(
            kind="adapt",
            **self.base.in_report(),
            model=self.classified.model,
            vocabulary_size=exported.vocabulary_size,
            replacement_languages=replacement.replacement_languages,
            target_languages=replacement.target_languages,
            pieces=Pieces(**replacement.pieces),
            added_tokens=exported.added_tokens,
            checks=replacement.checks + exported.checks,
            notes=replacement.notes + (self.gains.notes if self.gains else []) + exported.notes + rows,
            scripts=Scripts(before=self.classified.scripts, after=exported.scripts),
            learnt=exported.learnt,
            corpus=corpus,
            evaluation=self._named_evaluation(),
            weights=self.weights.summary if self.weights else None,
            quality=self.quality or (not_measured(TURNED_OFF) if self.weights else None),
            new_ids=exported.new_ids,
            changed_ids=exported.changed_ids,
            settings=self.settings.model_dump(mode="json"),
            libraries=library_versions(),
            digests=digests | self.base.digests(),
        )
