"""The server, or Prefect's own command, which stops when its input closes, and so never outlives `tokenizer serve`."""

import os
import runpy
import signal
import sys
import threading

from tokengraft.deployments.server import serve


def _stop_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    # A shell ignores SIGINT in background jobs, and that is how the worker tells itself to stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_input, daemon=True).start()
    if sys.argv[1] == "server":
        serve("127.0.0.1", int(sys.argv[-1]))
    else:
        runpy.run_module("prefect", run_name="__main__")
