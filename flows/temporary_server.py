"""A private Prefect server that lasts as long as the process that started it. Run as a script, this is that server.

Prefect's own temporary server shares ~/.prefect/prefect.db with every other run and Prefect version, migrates it at
each start, and outlives a killed run. This one has a new database and no background services, and ends with its input.
Its address holds a secret, which keeps out the machine's other users and any web page.
"""

import atexit
import gc
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from functools import cached_property
from pathlib import Path

from tokengraft.errors import TokengraftError


class TemporaryServer:
    """Starts at once, in the background. `url` waits until it is ready."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # so that Ctrl-C reaches only the run, which still has its state to report
        )
        atexit.register(self.stop)

    @cached_property
    def url(self) -> str:
        assert self.process.stdout
        if url := self.process.stdout.readline().strip():
            return url.decode()
        self.process.wait()
        self._log.seek(0)
        cause = self._log.read().decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        raise TokengraftError(
            f"Prefect's temporary server did not start: {cause}. "
            "Check free memory and TMPDIR, or set PREFECT_API_URL to a running server."
        )

    @property
    def is_unused(self) -> bool:
        return "url" not in vars(self) and self.process.poll() is None

    def stop(self) -> None:
        atexit.unregister(self.stop)
        try:
            self.process.communicate(timeout=5)
        except subprocess.TimeoutExpired:  # a fork of this process holds the pipe open
            self.process.kill()
        self._log.close()


def _end_with_input(home: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


def _serve(home: str) -> None:
    os.chdir(home)  # Prefect reads settings from the working folder
    os.environ["PREFECT_HOME"] = home
    gc.disable()  # imports make much to scan and little to free

    import sqlalchemy
    import uvicorn
    from fastapi import FastAPI
    from prefect.server.api import admin, artifacts, csrf_token, events, flow_runs, flows, task_runs
    from prefect.server.database.orm_models import Base
    from sqlalchemy.schema import CreateIndex, CreateTable

    # Migrations would take seconds to reach the same tables. `create_all` trips over an index that is declared twice.
    with sqlalchemy.create_engine(f"sqlite:///{Path(home) / 'prefect.db'}").begin() as database:
        database.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in Base.metadata.tables.values():
            database.execute(CreateTable(table))
            for index in table.indexes:
                if index.unique:
                    database.execute(CreateIndex(index, if_not_exists=True))
    # Only what a flow run calls. The whole app takes another second to build.
    app, root = FastAPI(openapi_url=None), f"/{secrets.token_hex(16)}/api"
    for part in (admin, artifacts, csrf_token, events, flow_runs, flows, task_runs):
        app.include_router(part.router, prefix=root)
    app.get(f"{root}/health")(lambda: True)
    gc.freeze()
    gc.enable()
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}{root}", flush=True)
    uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error")).run([listener])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="tokengraft-prefect-") as folder:
        threading.Thread(target=_end_with_input, args=[folder], daemon=True).start()
        _serve(folder)
