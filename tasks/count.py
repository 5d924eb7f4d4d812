"""The count stage: one task for each shard, on this machine's threads or on a Dask cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefect.task_runners import ThreadPoolTaskRunner

from tokengraft.corpus.count.counting import ShardCounts, count_shard
from tokengraft.corpus.read.shards import Shard
from tokengraft.corpus.threads import cores
from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.progress import stoppable, working
from tokengraft.storage.store import Store
from tokengraft.tasks.caching import labelled, stage

# Each shard uses every core as it is. A few at once hide the time spent on decompressing, and on Prefect.
_AT_ONCE = max(2, cores() // 2)


@stage("count")
def count(store: Store, shard: Shard, sample: bool) -> ShardCounts:
    """Count the words of one shard."""
    return count_shard(store, shard, sample=sample)


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise TokengraftError("--dask needs prefect-dask. Run: pip install 'tokengraft[dask]'") from error
    with DaskTaskRunner(address=address, client_kwargs={"timeout": 10}) as runner:
        try:
            with working("Waiting for a Dask worker"):
                runner.client.wait_for_workers(1, timeout=120)
        except (OSError, ValueError) as error:
            raise NetworkError(
                f"No Dask scheduler with a worker answers at {address}. Start them, or leave out --dask."
            ) from error
        yield runner


def count_all(shards: Sequence[Shard], sample: bool, dask: str | None) -> list[ShardCounts]:
    place: Any = _cluster(dask) if dask else ThreadPoolTaskRunner(max_workers=_AT_ONCE)
    # Leaving `stoppable` first ends the other shards' work when one has failed.
    with place as runner, stoppable():
        waiting = []
        for shard in shards:
            with labelled(shard.name):
                waiting.append(count.start(runner, shard, sample))
        results = []
        with working("Counting shards", len(shards)) as advance:
            for result in waiting:
                results.append(result())
                advance(1)
        return results
