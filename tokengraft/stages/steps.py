"""Training and merging by themselves, with no Prefect and no cache."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokengraft.corpus.count.prepare import prepare_corpus
from tokengraft.corpus.read.readers import read_lines
from tokengraft.errors import TokengraftError
from tokengraft.graft.replace import learnt_for, replace
from tokengraft.learn.learning import learn
from tokengraft.learn.learnt import dump_learnt, read_learnt
from tokengraft.learn.standalone import DEFAULT_SIZE, train_standalone
from tokengraft.output.publish import check_output, publish_folder
from tokengraft.report.page import render
from tokengraft.report.summary import PAGE
from tokengraft.settings import Goal
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.stages.adaptation import Report, assemble_report, describe_base, digest_of, export_described, load_base
from tokengraft.stages.libraries import library_versions
from tokengraft.storage.locations import absolute, accessing, filesystem
from tokengraft.storage.store import write_whole
from tokengraft.vocab.bytelevel import NOTE_MARK
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.sentencepiece import parse_model
from tokengraft.vocab.source import JSON, MODEL, fetch_tokenizer

Files = Mapping[str, bytes]


@dataclass
class Trained:
    files: dict[str, bytes]  # one, named as `fetch_tokenizer` would name it
    path: str | None
    pieces: int
    notes: list[str]


def _lines(sources: Sequence[str], reading: ReadOptions) -> list[str]:
    return list(read_lines(sources, reading)) if sources else []


def _path_for(prefix: str, name: str, base: Files) -> str:
    """PREFIX.model, or PREFIX.json for a byte-level base, unless that would overwrite what training did not write."""
    suffix = name[name.rindex(".") :]
    location = absolute(prefix.removesuffix(suffix) + suffix)
    fs, path = filesystem(location)
    with accessing(location, "write"):
        if not fs.exists(path):
            return location
        present = fs.cat_file(path)
    if present in base.values():
        raise TokengraftError(f"{location} is the base's own file. Choose another --output-prefix.")
    if name == JSON and NOTE_MARK not in present:
        raise TokengraftError(f"{location} is not an earlier result of training. Choose another --output-prefix.")
    return location


def train(
    sources: Sequence[str],
    original: str | None,
    goal: Goal,
    prefix: str | None,
    *,
    reading: ReadOptions,
    counting: CountOptions,
    keep_text: Sequence[str] = (),
    add_pieces: str | None = None,
    model_type: str = "bpe",
) -> Trained:
    """Learn pieces on top of a base, or without one train an ordinary model. With no prefix, nothing is written."""
    files = fetch_tokenizer(original) if original else {}
    base = load_base(files, goal) if original else None
    name = base.file_name if base else MODEL
    path = _path_for(prefix, name, files) if prefix else None
    keep = _lines(keep_text, reading)
    terms = _lines([add_pieces] if add_pieces else [], ReadOptions(encoding=reading.encoding))
    corpus = prepare_corpus(sources, reading, counting, sample=goal.phrases)
    notes = list(corpus.summary.notes)
    if base:
        if not (goal.replacement_languages or goal.grow or goal.vocab_size):
            goal = goal.model_copy(update={"vocab_size": DEFAULT_SIZE})
        learnt = learn(base, corpus, goal.goal(), keep, terms)
        content, count, wanted = dump_learnt(base, learnt), len(learnt.pieces), learnt.metadata.wanted
        notes += learnt.metadata.notes
    else:
        wanted = goal.vocab_size or DEFAULT_SIZE
        content = train_standalone(corpus, wanted, model_type)
        count = len(parse_model(content)[0].pieces)
    if count < wanted:
        notes.append(f"The corpus ran out: it offers only {count:,} of {wanted:,} pieces. More text would give more.")
    elif count < (goal.vocab_size or 0):
        notes.append(f"The slots ran out: {count:,} of the {goal.vocab_size:,} pieces asked for fit.")
    if path:
        write_whole(path, content)
    return Trained({name: content}, path, count, notes)


def merge(
    original: str,
    trained: Files,
    goal: Goal,
    output: str,
    *,
    reading: ReadOptions,
    keep_text: Sequence[str] = (),
    gguf: bool = False,
) -> Report:
    """Put a trained model's pieces in the base's freed ids, write the folder and return its report."""
    goal.require_room()
    check_output(output, [original])
    files, new = fetch_tokenizer(original), load_vocabulary(trained)
    if earlier := read_learnt(new):
        goal = goal.model_copy(update={"phrases": goal.phrases or earlier.metadata.phrases})
    base, keep = load_base(files, goal), _lines(keep_text, reading)
    adapted, replacement = replace(base, learnt_for(base, new, goal.goal(), keep), goal.goal(), keep)
    written, exported = export_described(files, base, adapted, gguf=gguf)
    report = assemble_report(
        original,
        describe_base(base),
        replacement.model_dump(),
        exported,
        settings=goal.model_dump() | {"phrases": replacement.phrases},
        output=output,
        libraries=library_versions(),
        digests={"base": digest_of({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})},
    )
    return publish_folder(output, written | {PAGE: render(report, written)}, report, [original])
