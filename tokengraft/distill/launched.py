"""Several processes under `accelerate launch` or `torchrun`.

The first runs the job as a lone process would, with its cache, gate and publishing. The others only wait for it to
call them to a training. They wait on the launcher's key-value store, since a collective call would soon time out.
"""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any

from tokengraft.errors import NetworkError, TokengraftError

_PATIENCE = timedelta(days=30)
_numbers = count()  # of the calls, which every process counts alike
_one_at_a_time = threading.Lock()  # several bases are trained in threads


def is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE") or 1) > 1


def is_first() -> bool:
    return not int(os.environ.get("RANK") or 0)


@cache
def _board() -> Any:
    from torch import distributed

    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    store, _, _ = next(distributed.rendezvous("env://"))
    return distributed.PrefixStore(f"tokengraft/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


@contextmanager
def leading() -> Iterator[None]:
    """Around the first process's job. However that ends, the others stop waiting."""
    board = _board()
    try:
        yield
    finally:
        board.set(str(next(_numbers)), "")


@contextmanager
def together(job: str) -> Iterator[None]:
    """Around the first process's share of a training. The others get `job` from `calls`."""
    if not is_launched():
        yield
        return
    with _one_at_a_time:
        _board().set(str(next(_numbers)), job)
        try:
            yield
        except NetworkError as error:  # a retry would find the others in the middle of a step
            raise TokengraftError(f"{error} Run again to go on from the last save.") from error


def calls() -> Iterator[str]:
    """The trainings that the first process calls the others to, until its job ends."""
    from torch.distributed import DistError

    board = _board()
    while True:
        key, job = str(next(_numbers)), b""
        with suppress(DistError):  # the first process held the board, and has ended
            board.wait([key], _PATIENCE)
            job = board.get(key)
        if not job:
            return
        yield job.decode()
