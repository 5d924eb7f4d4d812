"""The lines of a corpus."""

import gzip
from collections.abc import Iterator, Sequence

from tokengraft.corpus.options import ReadOptions
from tokengraft.corpus.sources import list_shards
from tokengraft.errors import TokengraftError


def read_lines(sources: Sequence[str], options: ReadOptions) -> Iterator[str]:
    empty = True
    for shard in list_shards(sources, options):
        opener = gzip.open if shard.location.endswith(".gz") else open
        with opener(shard.location, "rt", encoding=options.encoding) as file:
            for line in file:
                if line.strip():
                    empty = False
                    yield line.rstrip("\n")
    if empty:
        raise TokengraftError(f"There is no text in {', '.join(sources)}.")
