"""Local paths and `s3://` URLs behind one interface, with their faults put in the user's terms."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any

import fsspec

from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.settings.forms import in_deployment

# Stages retry on their own, so the client gives up soon enough for the user to learn why.
S3_OPTIONS = {"use_listings_cache": False, "config_kwargs": {"connect_timeout": 10, "retries": {"max_attempts": 1}}}
_BUSY = {"InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown"}
_EXPIRED = {"ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired"}
_UPLOADS = {"PutObject", "CreateMultipartUpload", "UploadPart"}
# What servers other than Amazon's answer to the checksums that boto3 has sent with each upload since 1.36.
_CHECKSUM_FAULTS = {"SignatureDoesNotMatch", "XAmzContentSHA256Mismatch", "MissingContentLength"}
_CHECKSUMS = "AWS_REQUEST_CHECKSUM_CALCULATION"
_KEYS = "Check the credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_WRONG_REGION = "its bucket is in another region. Set AWS_DEFAULT_REGION to the bucket's"
_REFUSALS = {
    **dict.fromkeys(
        _EXPIRED,
        "the S3 session token has expired or is not valid. Renew AWS_SESSION_TOKEN and its keys, or log in again",
    ),
    # The answer to a HEAD request has no body to say more.
    "400": "the server answered 400 Bad Request. A session token may have expired: renew AWS_SESSION_TOKEN and its "
    "keys. Otherwise check AWS_DEFAULT_REGION",
    "NoSuchBucket": "its bucket does not exist. Check the name, or create the bucket",
    "RequestTimeTooSkewed": "this machine's clock is too far from the S3 server's. Set the clock",
    "AccessDenied": f"S3 refused access. {_KEYS}, and that the bucket's policy allows them this",
    "PermanentRedirect": _WRONG_REGION,
    "IllegalLocationConstraintException": _WRONG_REGION,
}


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def absolute(location: str) -> str:
    """The location in a form that means the same from any working folder."""
    if "://" not in location:
        path = Path(location).expanduser()
        if not path.is_absolute() and in_deployment():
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


def _s3_answer(error: BaseException) -> dict[str, Any]:
    """What the server said, which s3fs wraps in an OSError."""
    response = getattr(error.__cause__ or error, "response", None)
    return response if isinstance(response, dict) else {}


def s3_code(error: BaseException) -> str | None:
    return _s3_answer(error).get("Error", {}).get("Code")


def passing_fault(message: str, headers: Mapping[str, str]) -> NetworkError:
    """With the wait that the server asks for: seconds or a date in Retry-After, or the seconds in RateLimit."""
    error, wait = NetworkError(message), headers.get("retry-after", "").strip()
    if seconds := re.fullmatch(r"([0-9]+(\.[0-9]+)?)", wait) or re.search(
        r"\br=0;\s*t=(\d+)", headers.get("ratelimit", "")
    ):
        error.retry_after = float(seconds[1])
    elif date := parsedate_tz(wait):
        error.retry_after = max(0, mktime_tz(date) - time.time())
    return error


def _may_be_checksums(error: BaseException) -> bool:
    is_upload = getattr(error.__cause__ or error, "operation_name", None) in _UPLOADS
    said = _s3_answer(error).get("Error", {}).get("Message") or ""
    is_about = s3_code(error) in _CHECKSUM_FAULTS or re.search("(?i)checksum|trailer|aws-chunked", said) is not None
    return is_upload and is_about and os.environ.get(_CHECKSUMS, "").lower() != "when_required"


def _explain_s3_fault(error: BaseException, problem: str) -> TokengraftError | None:
    from aiohttp import ClientError as TransferError
    from botocore import exceptions as boto

    code, answer = s3_code(error), _s3_answer(error).get("ResponseMetadata", {})
    status, headers = answer.get("HTTPStatusCode", 0), answer.get("HTTPHeaders", {})
    dropped = (
        boto.ConnectionError,
        boto.HTTPClientError,
        TransferError,
        ConnectionError,
        TimeoutError,
        fsspec.FSTimeoutError,
    )
    if status == 429 or code in ("SlowDown", "503"):
        return passing_fault(f"{problem}: the S3 server is busy, or has had too many requests. Try later.", headers)
    if isinstance(error, boto.SSLError):
        return NetworkError(
            f"{problem}: the secure connection failed. Check https:// or http:// in AWS_ENDPOINT_URL, "
            "and set AWS_CA_BUNDLE if the server has a certificate of its own."
        )
    if code in _BUSY or status in (408, 500, 502, 503, 504) or isinstance(error, dropped):
        return passing_fault(
            f"{problem}: the S3 server does not answer. Check that it is up, and AWS_ENDPOINT_URL.", headers
        )
    if _may_be_checksums(error):
        return TokengraftError(
            f"{problem}: the server refused the upload ({code}). Google Cloud Storage and some others do not accept "
            f"boto3's checksums, so set {_CHECKSUMS}=when_required. {_KEYS} if that does not help."
        )
    if code in _REFUSALS:
        return TokengraftError(f"{problem}: {_REFUSALS[code]}.")
    if isinstance(error, PermissionError | boto.NoCredentialsError | boto.PartialCredentialsError):
        return TokengraftError(f"{problem}: S3 refused access. {_KEYS}.")
    if isinstance(error, boto.BotoCoreError | boto.ClientError):
        return TokengraftError(f"{problem}: {error}. Check the URL and the AWS_* variables.")
    if code and not isinstance(error, FileNotFoundError):
        said = str(_s3_answer(error)["Error"].get("Message")).rstrip(".")
        return TokengraftError(f"{problem}: S3 answered {code} ({said}). Check the URL and the AWS_* variables.")
    return None


def explain_fault(error: BaseException, location: str, verb: str) -> TokengraftError | None:
    """The user's error for a storage fault, or None for any other exception."""
    problem = f"Cannot {verb} {location}"
    if is_s3(location) and "botocore" in sys.modules and (explained := _explain_s3_fault(error, problem)):
        return explained
    if isinstance(error, FileNotFoundError):
        return TokengraftError(f"{problem}: it does not exist. Check the path.")
    if isinstance(error, OSError):
        return TokengraftError(f"{problem}: {error.strerror or error}. Check the path, its permissions and free space.")
    return None
