"""The Hugging Face hub: what looks like an id, the token, and its faults in the user's terms."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokengraft.errors import NetworkError, TokengraftError


def looks_like_id(location: str) -> bool:
    """Whether this can only be a hub id. A local path of the same name wins, and so does a likely typo in one."""
    path = Path(location)
    return (
        re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", location, re.ASCII) is not None
        and not path.exists()
        and path.suffix.lower() not in {".model", ".json", ".jsonl", ".txt", ".gz", ".csv", ".tsv", ".parquet"}
    )


def token() -> str | None:
    """For every call to the hub. With None, the client looks at HF_TOKEN and the saved login."""
    return os.environ.get("HF_TOKEN") or None


def filesystem() -> Any:
    from huggingface_hub import HfFileSystem

    return HfFileSystem(token=token(), skip_instance_cache=True)


@contextmanager
def using_token(token: str | None) -> Iterator[None]:
    """Hand a token to the hub clients through the environment, so that no parameter or cache key holds it."""
    before = os.environ.get("HF_TOKEN")
    if token:
        os.environ["HF_TOKEN"] = token
    try:
        yield
    finally:
        if token and before is None:
            del os.environ["HF_TOKEN"]
        elif before is not None:
            os.environ["HF_TOKEN"] = before


@contextmanager
def asking(repo: str, kind: str = "model") -> Iterator[None]:
    """Turn a hub fault inside the block into an error that names the repository and the remedy."""
    import httpx2
    from huggingface_hub import errors

    try:
        yield
    except (OSError, httpx2.HTTPError, errors.HFValidationError) as error:
        # A download wraps the server's answer in an error about the local cache.
        cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
        status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
        if isinstance(cause, errors.GatedRepoError):
            raise TokengraftError(
                f"The {kind} {repo} is gated. Accept its terms on its hub page, and set HF_TOKEN to your access token."
            ) from error
        if isinstance(cause, errors.RevisionNotFoundError):
            raise TokengraftError(f"The {kind} {repo} has no such revision. Check the revision's name.") from error
        if isinstance(cause, errors.HFValidationError) or (status and status < 500 and status not in (408, 429)):
            raise TokengraftError(
                f"{repo} was not found: it is neither a local path nor a {kind} that the hub will show. "
                "Check the spelling, or set HF_TOKEN if it is private or gated."
            ) from error
        if isinstance(cause, errors.OfflineModeIsEnabled):
            raise TokengraftError(f"Cannot fetch {repo} with HF_HUB_OFFLINE set. Unset it, or give a path.") from error
        if status or isinstance(cause, httpx2.HTTPError | ConnectionError | errors.LocalEntryNotFoundError):
            raise NetworkError(
                f"Cannot reach the hub to fetch {repo}. Check the network and HF_ENDPOINT, or give a local path."
            ) from error
        raise TokengraftError(f"Cannot save {repo} in the hub's cache: {error}. Check HF_HOME.") from error
