import sys
import time
from types import SimpleNamespace

import pytest
from support import background, free_port, module

from tokengraft.errors import TokengraftError
from tokengraft.flows import corpus


@pytest.mark.parametrize("dies", ["worker", "scheduler"])
def test_a_cluster_that_dies_is_not_waited_for(dies, tmp_path, monkeypatch):
    distributed = module("distributed")
    monkeypatch.setattr(corpus, "_NO_WORKER_SECONDS", 2)
    port, dask, log = free_port(), [sys.executable, "-m", "dask"], tmp_path / "dask.log"
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    with (
        background([*dask, "scheduler", *local, "--port", str(port)], log) as scheduler,
        background([*dask, "worker", address, *local, "--no-nanny"], log) as worker,
        distributed.Client(address, timeout=20, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, timeout=120)
        future = SimpleNamespace(wrapped_future=client.submit(time.sleep, 600))
        for process in (worker, scheduler) if dies == "scheduler" else (worker,):
            process.kill()
        with pytest.raises(TokengraftError, match="lost its workers"):
            corpus._wait_on_cluster(client, future, address)
