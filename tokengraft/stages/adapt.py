"""One base's stages: fetch ─► classify, then train (or adopt) ─► replace ─► export ─► evaluate."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, TypeAdapter

from tokengraft.errors import NothingToLearnError, TokengraftError
from tokengraft.export import folder
from tokengraft.graft import replace as grafting
from tokengraft.graft.promises import changed_ids
from tokengraft.graft.tokens import replace_with_tokens, wanted_tokens
from tokengraft.learn.languages import replaced_scripts, used_scripts
from tokengraft.learn.learning import learn
from tokengraft.learn.learnt import Learnt, Metadata
from tokengraft.learn.terms import read_notes
from tokengraft.measure.analysis import analyze
from tokengraft.measure.evaluation import evaluate_graft
from tokengraft.measure.metrics import measure
from tokengraft.measure.models import Evaluation, Metrics
from tokengraft.report.lineage import inherited_tables, lineage_in, vocabulary_digest
from tokengraft.report.models import Analysis, Model, Step
from tokengraft.settings import Goal
from tokengraft.settings.languages import AUTO
from tokengraft.stages.corpus import CorpusRef, load_corpus
from tokengraft.stages.memory import release_memory
from tokengraft.stages.text import stored_lines
from tokengraft.storage.store import Artifact, Store
from tokengraft.vocab.configs import Added
from tokengraft.vocab.load import learning_files, load, load_vocabulary
from tokengraft.vocab.names import JSON, MODEL_NAMES, TEKKEN, VOCAB, is_table
from tokengraft.vocab.numbering import with_roles
from tokengraft.vocab.scripts import count_by_script
from tokengraft.vocab.slots import evictable, no_slots_error
from tokengraft.vocab.source import fetch_from, folder_of, stands_alone
from tokengraft.vocab.vocabulary import Vocabulary

Files = dict[str, Artifact]
_LEARNT = TypeAdapter(Learnt)


class Base(BaseModel):
    location: str
    name: str
    files: Files
    tokenizer: Files  # as much of them as decides what is learnt
    revision: str | None = None  # on the hub, `owner/name@commit`
    # Of a base that is itself a result:
    lineage: list[Step] = []
    tables: Files = {}
    digest: str | None = None

    def in_report(self) -> dict[str, Any]:
        """A report's fields about its base. Publishing adds the report's own steps to the lineage."""
        return {"name": self.name, "base": self.location, "base_revision": self.revision, "lineage": self.lineage}

    def digests(self) -> dict[str, str]:
        return {"base_vocabulary": self.digest} if self.digest else {}

    def inherited(self, kind: str) -> Files:
        """Its tables, by their names in the result of a further step."""
        return {new: self.tables[old] for old, new in inherited_tables(self.lineage, kind, self.tables).items()}


class Classified(BaseModel):
    model: Model
    scripts: dict[str, int]


class Replaced(BaseModel):
    files: Files  # the adapted vocabulary, in the base's own format
    replacement: grafting.Replacement
    added: list[Added] = []


class Exported(BaseModel):
    files: Files
    vocabulary_size: int
    scripts: dict[str, int]
    learnt: Analysis
    checks: list[str]
    notes: list[str]
    new_ids: list[int]
    changed_ids: list[int] | None
    added_tokens: dict[str, int] = {}


def short_name(location: str) -> str:
    """`org/gemma`, `models/gemma/tokenizer.model` and `gemma.model` are all `gemma`."""
    path = PurePosixPath(location)
    name = path.parent.name if path.name in (JSON, TEKKEN, VOCAB, *MODEL_NAMES) else path.name
    return name.removesuffix(".model").removesuffix(".json").removesuffix(".tiktoken").lstrip(".") or "base"


def vocabulary_in(store: Store, files: Files) -> Vocabulary:
    return load_vocabulary(store.read_all(files))


def load_learnt(store: Store, learnt: Artifact) -> Learnt:
    return _LEARNT.validate_json(store.read(learnt))


def fetch(store: Store, location: str, name: str | None = None, config_values: Sequence[str] = ()) -> Base:
    """Read a base's tokenizer files and configs. They are small, and only reading them shows whether they changed."""
    source, pointed = folder_of(location)
    fetched = with_roles(fetch_from(source, pointed, whole=True), config_values)
    files, tokenizer = store.put_all(fetched), store.put_all(learning_files(fetched))
    name = name or short_name(location)
    base = Base(location=location, name=name, files=files, tokenizer=tokenizer, revision=source.pinned)
    if not (pointed and stands_alone(source, pointed)) and (lineage := lineage_in(source)):
        base.lineage, base.digest = lineage, vocabulary_digest(load(fetched))
        base.tables = store.put_all({table: source.read(table) for table in filter(is_table, source.names)})
    return base


def _can_grow(files: dict[str, bytes], vocabulary: Vocabulary) -> bool:
    try:
        folder.check_exportable(files, vocabulary, phrases=False, grow=1)
    except TokengraftError:
        return False
    return True


def classify(store: Store, base: Base, goal: Goal, gguf: bool = False) -> Classified:
    """Sort the base's pieces by script. A goal that it cannot meet is refused here, before any corpus is read."""
    vocabulary, named = vocabulary_in(store, base.tokenizer), goal.replacement_languages
    files = store.read_all(base.files)
    folder.check_exportable(
        files, vocabulary, phrases=goal.phrases, grow=goal.grow, join_marks=goal.join_marks, gguf=gguf
    )
    if named and AUTO not in named and not goal.grow and not evictable(vocabulary, named):
        raise no_slots_error(vocabulary, named, can_grow=_can_grow(files, vocabulary))
    model = Model(type=vocabulary.kind, habits=vars(vocabulary.habits))
    return Classified(model=model, scripts=count_by_script(vocabulary.texts))


def train(
    store: Store, base: Base, corpus: CorpusRef, goal: Goal, keep: Artifact | None, terms: Artifact | None
) -> Artifact:
    """Learn new pieces on top of the base's."""
    if not (goal.replacement_languages or goal.grow or goal.vocab_size):  # only tokens are added, in placeholders
        return store.put(_LEARNT.dump_json(Learnt([], Metadata(replaced=[], targets=[]))))
    release_memory()
    vocabulary, counted = vocabulary_in(store, base.tokenizer), load_corpus(store, corpus)
    lines = list(stored_lines(store, keep))
    try:
        learnt = learn(vocabulary, counted, goal, lines, list(stored_lines(store, terms)))
    except NothingToLearnError as error:  # whoever knows that there is no token to add either raises it
        used = used_scripts(counted.characters, [], lines)
        replaced = replaced_scripts(vocabulary, goal.replacement_languages, used)
        learnt = Learnt([], Metadata(replaced=replaced, targets=[], used=used, notes=[str(error)]))
    return store.put(_LEARNT.dump_json(learnt))


def adopt(store: Store, base: Base, trained: Vocabulary, goal: Goal, keep: Artifact | None) -> Artifact:
    """In place of `train`, take the pieces of a model that was trained earlier, by us or by anyone."""
    learnt = grafting.learnt_for(vocabulary_in(store, base.tokenizer), trained, goal, list(stored_lines(store, keep)))
    return store.put(_LEARNT.dump_json(learnt))


def replace(
    store: Store,
    base: Base,
    learnt: Artifact,
    goal: Goal,
    keep: Artifact | None,
    previous: Files | None,
    tokens: Artifact | None = None,
) -> Replaced:
    """Put the added tokens and the learnt pieces in their ids, and check the promises. Survivors keep their ids."""
    release_memory()
    loaded = load(store.read_all(base.tokenizer))
    name = loaded.vocabulary.file_name
    earlier = vocabulary_in(store, {name: previous[name]}) if previous and name in previous else None
    lines, terms = list(stored_lines(store, keep)), list(stored_lines(store, tokens))
    wanted = wanted_tokens(loaded, terms, goal.add_special_tokens)
    adapted, replacement, added = replace_with_tokens(loaded, load_learnt(store, learnt), goal, wanted, lines, earlier)
    replacement.notes += read_notes("--add-tokens", terms)
    return Replaced(files=store.put_all({name: adapted.dumps()}), replacement=replacement, added=added)


def export(store: Store, base: Base, replaced: Replaced, gguf: bool, previous: Files | None) -> Exported:
    """Write the adapted vocabulary for each runtime, and check that they agree."""
    release_memory()
    before, after = vocabulary_in(store, base.tokenizer), vocabulary_in(store, replaced.files)
    written = folder.export(
        store.read_all(base.files), before, after, gguf=gguf, added=replaced.added, counts=replaced.replacement.counts
    )
    result, pieces = load(written.files), [i for i in changed_ids(before, after) if after.ordinary[i]]
    return Exported(
        files=store.put_all(written.files),
        vocabulary_size=result.size,
        scripts=count_by_script(after.texts),
        learnt=Analysis.model_validate(analyze(after, pieces)),
        added_tokens={token.text: result.rows[token.text] for token in replaced.added},
        checks=written.checks,
        notes=written.notes,
        new_ids=sorted(result.changed_from(load(store.read_all(base.tokenizer)))),
        changed_ids=folder.changed_rows(store.read(previous[JSON]), written.files[JSON]) if previous else None,
    )


def evaluate(
    store: Store,
    base: Base,
    learnt: Artifact,
    exported: Exported,
    corpus: CorpusRef | None,
    tests: list[Artifact | None],
    keep: Artifact | None,
) -> Evaluation:
    """Measure each test text, or else the corpus's held-out lines, and what other languages pay."""
    before = vocabulary_in(store, base.tokenizer)
    after = vocabulary_in(store, {before.file_name: exported.files[before.file_name]})
    texts = [stored_lines(store, text) for text in tests or [corpus.held_out if corpus else None]]
    return evaluate_graft(before, after, load_learnt(store, learnt), tests=texts, keep=stored_lines(store, keep))


def evaluate_files(store: Store, files: Files, text: Artifact) -> Metrics:
    """Measure one tokenizer on one text."""
    return measure(store.read_all(files), stored_lines(store, text))
