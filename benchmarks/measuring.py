"""What the benchmarks share: the time and memory of a whole process, and a Markdown table."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

if "TOKENGRAFT_TEST_DATA" not in os.environ:
    sys.exit("Set TOKENGRAFT_TEST_DATA to the folder that holds corpora/ and bases/.")
DATA = Path(os.environ["TOKENGRAFT_TEST_DATA"]).absolute()
TOKENIZER = (sys.executable, "-m", "tokengraft")


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def _resident_mb(pid: int) -> float:
    """Of a process and its descendants together. Linux only."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    except OSError:  # it has just ended
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20 + sum(map(_resident_mb, children))


def measured(argv: Sequence[object], env: Mapping[str, str] | None = None) -> Cost:
    """Run a command to its end. Memory is the peak of its process tree, sampled every 20 ms."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(list(map(str, argv)), stdout=output, stderr=errors, env={**os.environ, **(env or {})})
        while process.poll() is None:
            peak = max(peak, _resident_mb(process.pid))
            time.sleep(0.02)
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
