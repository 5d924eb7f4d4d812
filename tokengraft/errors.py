"""The errors that users see."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


class TokengraftError(Exception):
    """A failure that the user can mend. The message gives the cause and the remedy."""


class NetworkError(TokengraftError):
    """A fault that may pass, and so the only kind that is retried."""

    retry_after: float | None = None  # the seconds that the server asked us to wait


class NothingToLearnError(TokengraftError):
    """The corpus offers no new piece. That fails a run only if it adds no token either."""


class BrokenPromiseError(TokengraftError):
    """A result failed its own checks, and was not published."""


class BasesFailedError(TokengraftError):
    """Some bases failed. `result` is what the run would have returned, with the others' reports."""

    result: Any = None


OUT_OF_MEMORY = (
    "The machine ran out of memory. Lower --max-distinct-words or --vocab-size, give one base at a time, "
    "or use a larger machine."
)


def describe_invalid(error: "ValidationError") -> str:
    """Pydantic's findings on one line, without the values, which may be secrets put in the wrong field."""
    findings = []
    for finding in error.errors():
        where = ".".join(map(str, finding["loc"]))
        findings.append((f"{where}: " if where else "") + finding["msg"].removeprefix("Value error, "))
    return "; ".join(findings)


Faults = dict[str, list[str]]  # what is wrong, with the pieces or lines that show it


def raise_on_faults(faults: Faults, remedy: str = "Try other languages or a smaller --vocab-size") -> None:
    if faults:
        listed = "; ".join(f"{fault} ({len(found)}, such as {found[0][:40]!r})" for fault, found in faults.items())
        raise BrokenPromiseError(
            f"The result failed its checks, so nothing was written: {listed}. {remedy}, and please report this "
            "with the base's name."
        )
