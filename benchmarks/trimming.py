"""Trimming XLM-R to the Finnish corpus, against simpler choices of pieces, and slicing its weights against copying."""

import gzip
import shutil
import tempfile
import time
import tracemalloc
from pathlib import Path

from measuring import DATA, print_table

from tokengraft.model.checkpoint import SINGLE, Checkpoint
from tokengraft.trim.base import TrimBase
from tokengraft.trim.choosing import Chooser, Usage, count_usage
from tokengraft.trim.stages import Evaluator
from tokengraft.trim.weights import slice_file
from tokengraft.vocab.source import fetch_tokenizer

BASE = "FacebookAI/xlm-roberta-base"


def choices(original: TrimBase) -> dict[str, list[int]]:
    lines = gzip.decompress((DATA / "corpora/fi.train.txt.gz").read_bytes()).decode().split("\n")
    usage = count_usage(original, lines)
    ours = Chooser(original, [], usage)
    found = {
        "`--keep-languages Latin`": Chooser(original, ["Latin"], Usage()).kept(None),
        "Only the pieces seen, the usual method": sorted({*original.special, *usage.counts}),
        "`--keep-text`": ours.kept(None),
    }
    latin = set(found["`--keep-languages Latin`"]) - ours.least
    best = [i for i in original.by_frequency if i in latin]
    for size in (32_000, 50_000):
        found[f"`--keep-text`, then the best Latin scores, to {size:,}"] = sorted([*ours.least, *best][:size])
        found[f"`--keep-text`, `--vocab-size {size}`"] = ours.kept(size)
    return found


def slicing(kept: dict[str, list[int]]) -> None:
    checkpoint = Checkpoint(BASE)
    tables = {table.tensor.name for table in checkpoint.tables}
    with checkpoint.local() as paths, tempfile.TemporaryDirectory() as folder:
        source, target = paths[SINGLE], Path(folder) / SINGLE
        jobs = {"`shutil.copyfile`": lambda: shutil.copyfile(source, target)}
        for ids in kept.values():
            jobs[f"Slicing to {len(ids):,} ids"] = lambda ids=ids: slice_file(
                source, target, tables, ids, lambda _: None
            )
        rows = []
        for name, job in jobs.items():
            seconds = []
            for _ in range(3):
                target.unlink(missing_ok=True)
                started = time.process_time()
                job()
                seconds.append(time.process_time() - started)
            tracemalloc.start()
            job()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows.append([name, f"{target.stat().st_size / 1e6:,.0f}", f"{min(seconds):.2f}", f"{peak / 1e6:.0f}"])
    print_table(["Job", "MB written", "CPU seconds, best of 3", "Peak MB allocated"], rows)


def main() -> None:
    original = TrimBase(fetch_tokenizer(BASE))
    test = Evaluator(original, (DATA / "corpora/fi.test.txt").read_text("utf-8").splitlines())
    kept = choices(original)
    points = {"Everything": test.untrimmed()} | {name: test.measure(ids) for name, ids in kept.items()}
    rows = [
        [name, f"{p.size:,}", f"{p.same_lines / len(test.lines):.1%}", f"{p.fertility:.3f}", p.unknown_tokens]
        for name, p in points.items()
    ]
    print_table(["Kept", "Ids", "Lines that split as before", "Fertility", "Unknown tokens"], rows)
    slicing({name: ids for name, ids in kept.items() if "--keep-languages" in name or "32000" in name})


if __name__ == "__main__":
    main()
