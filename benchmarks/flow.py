"""What the adapt flow adds to an empty Prefect flow, against a running server.

Each figure is a whole process. The work itself is `train` and `merge` with no Prefect, which write the same bytes.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from statistics import median

import httpx
from measuring import DATA, TOKENIZER, measured, print_table

BASE = distribution("mistral-common").locate_file("mistral_common/data/tokenizer.model.v1")
EMPTY = "from prefect import flow; flow(lambda: None, name='empty')()"


@contextmanager
def server(home: str) -> Iterator[dict[str, str]]:
    """Yields the environment of a client."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    url = f"http://127.0.0.1:{port}/api"
    env = {"PREFECT_HOME": home, "PREFECT_API_URL": url, "DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "0"}
    argv = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    with subprocess.Popen(argv, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/health", trust_env=False)
                    break
                time.sleep(0.5)
            yield env
        finally:
            process.terminate()


def one_round(folder: Path, corpus: Path, env: dict[str, str]) -> list[float]:
    goal, data = ["--original", BASE, "--replacement-languages", "CJK_merged"], ["--training-data", corpus]
    pipeline = [*TOKENIZER, "pipeline", *goal, *data, "--store", folder / "store", "--output", folder / "flow"]
    commands = [
        [sys.executable, "-c", EMPTY],
        [*TOKENIZER, "train", *goal, *data, "--output-prefix", folder / "new"],
        [*TOKENIZER, "merge", *goal, "--new", folder / "new.model", "--output", folder / "plain"],
        pipeline,
        pipeline,
    ]
    empty, train, merge, cold, cached = (measured(command, env).seconds for command in commands)
    if (folder / "flow/tokenizer.model").read_bytes() != (folder / "plain/tokenizer.model").read_bytes():
        sys.exit("The flow wrote another tokenizer than train and merge, so they did not do the same work.")
    return [empty, train + merge, cold, cached]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=DATA / "corpora/ar.train.txt.gz", help="text in Arabic")
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many (default: 3)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, server(scratch) as env:
        measured([sys.executable, "-c", EMPTY], env)  # the server's first run is its slowest
        rounds = [one_round(Path(scratch, str(number)), args.corpus, env) for number in range(args.rounds)]
    empty, work, cold, cached = map(median, zip(*rounds, strict=True))
    rows = [
        ["An empty Prefect flow", f"{empty:.1f}", ""],
        ["`train`, then `merge`: the work with no Prefect", f"{work:.1f}", ""],
        ["`pipeline` on an empty store", f"{cold:.1f}", f"{cold - work - empty:+.1f}"],
        ["`pipeline` again, with every stage cached", f"{cached:.1f}", f"{cached - empty:+.1f}"],
    ]
    print_table(["run", "seconds", "beyond the empty flow and the work"], rows)


if __name__ == "__main__":
    main()
