"""The server and the worker of `tokenizer serve`, each as a process that lasts as long as a block."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.storage.locations import accessing

START_SECONDS = 300
STOP_SECONDS = 40  # a worker gives a cancelled run 30


@dataclass
class Part:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise TokengraftError(f"The Prefect {self.name} stopped. Its log is {self.log}.")

    def wait_for(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        with working(f"Starting the {self.name}"):
            while not ready():
                self.require_running()
                if time.monotonic() > deadline:
                    raise TokengraftError(f"The Prefect {self.name} did not start. Its log is {self.log}.")
                time.sleep(0.2)


@contextmanager
def started(name: str, options: list[str], home: Path, env: dict[str, str]) -> Iterator[Part]:
    log = home / f"{name}.log"
    with accessing(str(home), "write"):
        home.mkdir(parents=True, exist_ok=True)
        output = log.open("ab")
    with output:
        argv = [sys.executable, "-P", "-m", "tokengraft.deployments.child", name, "start", *options]
        # In a session of its own Ctrl-C does not reach it, so the worker can be stopped before the server.
        process = subprocess.Popen(
            argv, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield Part(name, process, log)
    finally:
        try:
            process.communicate(timeout=STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            process.kill()
            process.wait()
