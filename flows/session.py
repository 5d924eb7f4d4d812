"""What every flow sets up around its stages: the hub token, the store, cancellation and progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from prefect.blocks.system import Secret

from tokengraft.errors import TokengraftError
from tokengraft.progress import stoppable
from tokengraft.storage.hub import using_token
from tokengraft.storage.store import Store
from tokengraft.tasks.artifacts import progress_artifacts
from tokengraft.tasks.caching import Run, running


class _Settings(Protocol):
    store: str | None
    hf_token_block: str | None


def _token(block: str | None) -> str | None:
    try:
        return str(Secret.load(block, _sync=True).get()) if block else None  # type: ignore[union-attr, call-arg]
    except ValueError:
        # The name is not repeated, in case it is the token itself.
        raise TokengraftError(
            "The Prefect server has no Secret block of the name in hf_token_block. Create one, or set HF_TOKEN."
        ) from None


@contextmanager
def session(settings: _Settings) -> Iterator[Run]:
    with (
        using_token(_token(settings.hf_token_block)),
        running(Store(settings.store)) as run,
        stoppable(),
        progress_artifacts(),
    ):
        yield run
