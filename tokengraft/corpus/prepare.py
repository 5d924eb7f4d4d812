"""A corpus as the learner takes it: counted and filtered."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from pydantic import BaseModel

from tokengraft.corpus.options import CountOptions, ReadOptions
from tokengraft.corpus.readers import read_lines
from tokengraft.store import Artifact, Store


class Dropped(BaseModel):
    character: str
    count: int
    reason: str


class Summary(BaseModel):
    words: int
    distinct_words: int
    dropped_characters: int = 0
    dropped: list[Dropped] = []
    notes: list[str] = []


@dataclass
class Corpus:
    words: pa.Table
    characters: dict[str, int]
    held_out: list[str]
    sample: list[str]
    summary: Summary


class CorpusRef(BaseModel):
    words: Artifact
    characters: Artifact
    held_out: Artifact | None
    sample: Artifact | None
    summary: Summary


def prepare_corpus(
    sources: Sequence[str],
    reading: ReadOptions,
    counting: CountOptions,
    *,
    hold_out: bool = False,
    sample: bool = False,
) -> Corpus:
    lines, held = list(read_lines(sources, reading)), []
    if hold_out:
        held = [line for line in lines if zlib.crc32(line.encode()) % 25 == 0]
        lines = [line for line in lines if zlib.crc32(line.encode()) % 25]
    counts = Counter(word for line in lines for word in line.split())
    characters: Counter[str] = Counter()
    for word, count in counts.items():
        for char in word:
            characters[char] += count
    rare = {char for char, count in characters.items() if count < counting.min_character_count} | set(
        "\u200e\u200f\ufeff"
    )
    cut, rows = re.compile(f"[{re.escape(''.join(rare))}]"), Counter[tuple[str, bool]]()
    for word, count in counts.items():
        for index, part in enumerate(cut.split(word)):
            if part:
                rows[part[:512], index == 0] += count
    keys = sorted(rows)
    words = pa.table({"word": [k[0] for k in keys], "count": [rows[k] for k in keys], "starts": [k[1] for k in keys]})
    kept = {char: count for char, count in sorted(characters.items()) if char not in rare}
    return Corpus(words, kept, held, lines if sample else [], Summary(words=counts.total(), distinct_words=len(keys)))


def save_corpus(store: Store, corpus: Corpus) -> CorpusRef:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, corpus.words.schema) as writer:
        writer.write_table(corpus.words)
    held_out, sample = (store.put("\n".join(x).encode()) if x else None for x in (corpus.held_out, corpus.sample))
    return CorpusRef(
        words=store.put(sink.getvalue().to_pybytes()),
        characters=store.put(json.dumps(corpus.characters).encode()),
        held_out=held_out,
        sample=sample,
        summary=corpus.summary,
    )


def load_corpus(store: Store, ref: CorpusRef) -> Corpus:
    held_out, sample = (store.read(x).decode().split("\n") if x else [] for x in (ref.held_out, ref.sample))
    words = pa.ipc.open_file(store.read(ref.words)).read_all()
    return Corpus(words, json.loads(store.read(ref.characters)), held_out, sample, ref.summary)
