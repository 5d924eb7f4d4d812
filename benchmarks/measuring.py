"""What the benchmarks share: the time and memory of a whole process, and a Markdown table."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

if "TOKENGRAFT_TEST_DATA" not in os.environ:
    sys.exit("Set TOKENGRAFT_TEST_DATA to the folder that holds corpora/ and bases/.")
DATA = Path(os.environ["TOKENGRAFT_TEST_DATA"]).absolute()
TOKENIZER = (sys.executable, "-m", "tokengraft")
PLAIN_SENTENCEPIECE = """import sys, sentencepiece
sentencepiece.SentencePieceTrainer.train(
    input=sys.argv[1], model_prefix=sys.argv[2], model_type=sys.argv[3], vocab_size=32000, minloglevel=2)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def _resident_mb(pid: int) -> float:
    """Of a process and its descendants together."""
    try:
        root = psutil.Process(pid)
        return sum(process.memory_info().rss for process in [root, *root.children(recursive=True)]) / 2**20
    except psutil.Error:  # one has just ended
        return 0


def measured(argv: Sequence[object], env: Mapping[str, str] | None = None) -> Cost:
    """Run a command to its end. Memory is the peak of its process tree, sampled every 50 ms."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(
            list(map(str, argv)), stdout=output, stderr=errors, env={**os.environ, **(env or {})}
        )
        while process.returncode is None:
            peak = max(peak, _resident_mb(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, argv))} failed:\n{errors.read()}")
        return Cost(seconds, peak, output.read())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
