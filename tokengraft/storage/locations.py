"""Local paths and `s3://` URLs behind one interface, with their faults put in the user's terms."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec

from tokengraft.errors import NetworkError, TokengraftError

# Stages retry on their own, so the client gives up soon enough for the user to learn why.
S3_OPTIONS = {"use_listings_cache": False, "config_kwargs": {"connect_timeout": 10, "retries": {"max_attempts": 1}}}
# Set for a deployment's runs, which start in a temporary folder that the worker then removes.
NO_WORKING_FOLDER = "TOKENGRAFT_NO_WORKING_FOLDER"
_BUSY = {"InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown", "500", "502", "503", "504"}


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def absolute(location: str) -> str:
    """The location in a form that means the same from any working folder."""
    if "://" not in location:
        path = Path(location).expanduser()
        if not path.is_absolute() and os.environ.get(NO_WORKING_FOLDER):
            raise TokengraftError(
                f"{location} is a relative path, but a worker runs in a temporary folder. "
                "Give an absolute path on the worker's machine, or an s3:// URL."
            )
        return str(path.absolute())
    scheme, _, rest = location.partition("://")
    if scheme != "s3":
        raise TokengraftError(f"{scheme}:// locations are not supported. Give a local path or an s3:// URL.")
    if "@" in rest.partition("/")[0] or ":" in rest.partition("/")[0]:
        raise TokengraftError(
            "An s3:// URL names only a bucket and a key. Put credentials and the endpoint in the AWS_* variables."
        )
    return location.rstrip("/")


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds a location, and the path within it."""
    location = absolute(location)
    if is_s3(location):
        return fsspec.filesystem("s3", **S3_OPTIONS), location.removeprefix("s3://")
    return fsspec.filesystem("file"), location


@contextmanager
def accessing(location: str, verb: str = "read") -> Iterator[None]:
    """Turn a storage fault inside the block into an error that names the location and the remedy."""
    try:
        yield
    except Exception as error:
        if explained := explain_fault(error, location, verb):
            raise explained from error
        raise


@contextmanager
def scratch_file() -> Iterator[Path]:
    with (
        accessing(tempfile.gettempdir(), "write temporary files in"),
        tempfile.TemporaryDirectory(prefix="tokengraft-") as folder,
    ):
        yield Path(folder) / "file"


def is_outside_fault(error: Exception) -> bool:
    """Whether the disk or the network failed. For damaged data, Arrow raises a bare OSError with no number."""
    return isinstance(error, OSError) and (type(error) is not OSError or error.errno is not None)


def s3_code(error: BaseException) -> str | None:
    """The S3 server's own name for a fault, which s3fs wraps in an OSError."""
    response = getattr(error.__cause__ or error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def explain_fault(error: BaseException, location: str, verb: str) -> TokengraftError | None:
    """The user's error for a storage fault, or None for any other exception."""
    problem = f"Cannot {verb} {location}"
    if is_s3(location) and "botocore" in sys.modules:
        from aiohttp import ClientError as TransferError
        from botocore import exceptions as boto

        code = s3_code(error)
        dropped = (boto.ConnectionError, boto.HTTPClientError, TransferError, ConnectionError, TimeoutError)
        if code in _BUSY or isinstance(error, dropped) or type(error).__name__ == "FSTimeoutError":
            return NetworkError(f"{problem}: the S3 server does not answer. Check that it is up, and AWS_ENDPOINT_URL.")
        if code == "NoSuchBucket":
            return TokengraftError(f"{problem}: its bucket does not exist. Check the name, or create the bucket.")
        if isinstance(error, PermissionError | boto.NoCredentialsError | boto.PartialCredentialsError):
            return TokengraftError(
                f"{problem}: S3 refused access. Check the credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if isinstance(error, boto.BotoCoreError | boto.ClientError):
            return TokengraftError(f"{problem}: {error}. Check the URL and the AWS_* variables.")
    if isinstance(error, FileNotFoundError):
        return TokengraftError(f"{problem}: it does not exist. Check the path.")
    if isinstance(error, OSError):
        return TokengraftError(f"{problem}: {error.strerror or error}. Check the path, its permissions and free space.")
    return None
