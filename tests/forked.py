"""Processes for tests to kill or to race. They are forked from one that has imported Prefect, which takes seconds."""

import multiprocessing
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tokengraft.flows.retrain", "tokengraft.cli", "pytest"])


class Forked:
    """The `tokenizer` command in a process of its own. `setup` is called there first."""

    def __init__(self, *args, env=None, setup=None):
        self._reader, writer = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run, args=(writer, list(map(str, args)), env or {}, setup))
        self._process.start()
        writer.close()

    def wait(self):
        try:
            self.status, self.out, self.err = self._reader.recv()
            self._process.join()
        except EOFError:
            self._process.join()
            self.status, self.out, self.err = self._process.exitcode, "", ""
        return self


def _run(writer, argv, env, setup):
    from tokengraft.cli import main

    os.environ.update(env)
    if setup:
        setup()
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        status = main(argv)
    writer.send((status, out.getvalue(), err.getvalue()))


def die_in(stage, log):
    """SIGKILL this process when the stage has written a file and is about to give it its name."""
    import json

    from prefect.context import TaskRunContext

    from tokengraft.tasks.run import current_run

    def hook(event, _args):
        if event == "os.rename" and (context := TaskRunContext.get()) and context.task.name == stage:
            log.write_text(json.dumps(current_run.get().stages))
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def fill_the_disk():
    """No file may grow past 100 kB."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def without_patience():
    from s3fs import S3FileSystem

    from tokengraft.tasks import caching

    caching.RETRY_DELAYS[:] = [0.01]
    S3FileSystem.retries = 1
