"""What every task does about faults."""

import pytest
from prefect import flow, get_client
from prefect.runtime import flow_run
from prefect.states import Cancelled
from support import ROOT

from tokengraft.adapt.report import Adaptation
from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.flows.engine import run_flow
from tokengraft.storage.store import Store
from tokengraft.tasks import caching
from tokengraft.tasks.run import caching_in

STORED = ROOT / "tests/data/format1"
pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def tries(tmp_path, monkeypatch):
    """Runs a task that always raises this error, and returns how often it was tried, with what the run raised."""
    monkeypatch.setattr(caching, "RETRY_DELAYS", [0.01] * 3)

    def run(error):
        calls = []

        def failing(store: Store) -> int:
            calls.append(store)
            raise error

        @flow
        def running():
            with caching_in(store := Store(str(tmp_path))):
                caching.cached(failing, "failing").submit(store).result()

        with pytest.raises((TokengraftError, ValueError)) as raised:
            run_flow(running)
        return len(calls), raised.value

    return run


@pytest.mark.parametrize(("error", "count"), [(NetworkError("no"), 4), (TokengraftError("no"), 1), (ValueError(), 1)])
def test_only_passing_faults_are_retried(tries, error, count):
    assert tries(error) == (count, error)


@pytest.mark.parametrize(("asked", "count", "waited"), [(2, 4, 6), (3600, 1, 0)])
def test_a_servers_retry_after_is_waited_out_unless_it_is_too_long(tries, monkeypatch, asked, count, waited):
    error, slept = NetworkError("busy"), []
    error.retry_after = asked
    monkeypatch.setattr(caching, "sleep", slept.append)
    assert (tries(error)[0], sum(slept)) == (count, waited)


def test_running_out_of_memory_is_a_plain_error(tries):
    count, error = tries(MemoryError())
    assert count == 1 and "ran out of memory" in str(error)


@pytest.mark.parametrize("command", ["pipeline", "retrain"])
def test_a_run_that_is_marked_cancelled_writes_nothing_and_stays_so(
    command, cli, write_settings, tmp_path, monkeypatch
):
    runs, report = [], Adaptation.report

    def cancelling(*args):
        runs.append(flow_run.id)
        get_client(sync_client=True).set_flow_run_state(flow_run.id, Cancelled())
        return report(*args)

    monkeypatch.setattr(Adaptation, "report", cancelling)
    table = {"original": STORED / "base", "training_data": STORED / "corpus", "grow": 40, "output": tmp_path / "out"}
    flags = [part for key, value in table.items() for part in (f"--{key.replace('_', '-')}", value)]
    result = cli(
        command, *flags if command == "pipeline" else [write_settings(tmp_path / "s.toml", {"retrain.a": table})]
    )
    assert (result.status, result.err.splitlines()[-1]) == (1, "Error: The run was cancelled.")
    assert not list(tmp_path.glob("out/[!.]*"))
    assert get_client(sync_client=True).read_flow_run(runs[0]).state.is_cancelled()
