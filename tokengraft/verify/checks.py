"""Every check that applies to a folder, in one verdict."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from tokengraft.errors import NetworkError, TokengraftError
from tokengraft.export.classes import family, own_module
from tokengraft.progress import working
from tokengraft.settings import Goal
from tokengraft.verify import agreement, auto_tokenizer, completeness, pieces, splitting
from tokengraft.verify.promises import promises, same_ids, stale_rows
from tokengraft.verify.subject import Finding, Subject
from tokengraft.verify.trim import is_trimmed, sliced_rows, trimming_promises
from tokengraft.vocab.names import JSON, TABLE
from tokengraft.vocab.tokenizer_json import model_type
from tokengraft.weights.checkpoint import shard_names

Checks = dict[str, Callable[[Subject], Iterable[Finding]]]


@dataclass
class Verdict:
    checks: list[str]  # those that ran
    findings: list[Finding]

    def faults(self, strict: bool = False) -> list[Finding]:
        return [finding for finding in self.findings if finding.fatal or strict]

    def as_json(self, strict: bool = False) -> dict[str, Any]:
        faults = [finding.as_json() for finding in self.faults(strict)]
        warnings = [finding.as_json() for finding in self.findings if finding not in self.faults(strict)]
        return {"ok": not faults, "faults": faults, "warnings": warnings, "checks": self.checks}


def _run(name: str, check: Callable[[Subject], Iterable[Finding]], subject: Subject) -> list[Finding]:
    findings = []
    try:
        for finding in check(subject):
            if finding.examples is None or finding.examples:
                findings.append(replace(finding, check=name))
    except NetworkError:
        raise
    except TokengraftError as error:
        cause, _, remedy = str(error).removesuffix(".").rpartition(". ")
        findings.append(Finding(cause or remedy, remedy, check=name))
    return findings


def _loads(subject: Subject) -> list[Finding]:
    tokens = subject.tokens
    _ = tokens.pieces, tokens.model, subject.document and tokens.tokenizer, subject.config
    return []


def _new_pieces(subject: Subject, base: Subject | None) -> set[str]:
    if base:
        return set(subject.tokens.pieces.values()) - set(base.tokens.pieces.values())
    if TABLE not in subject.names:
        return set()
    rows = csv.reader(io.StringIO(subject.folder.read(TABLE).decode("utf-8-sig", "replace"), newline=""))
    return {subject.tokens.pieces.get(int(row[0]), "") for row in rows if row and row[0].isdecimal()}


def _excused(finding: Finding, inherited: list[Finding]) -> Finding:
    """A flaw that the base has too is no fault of the adaptation."""
    for theirs in inherited:
        if theirs.cause == finding.cause and set(finding.examples or ()) <= set(theirs.examples or ()):
            return replace(finding, fatal=False, remedy="The base has the same")
    return finding


def verify(location: str, original: str | None = None, goal: Goal | None = None, lines: Sequence[str] = ()) -> Verdict:
    subject, base = Subject.at(location), Subject.at(original) if original else None
    # Nothing else can be judged in a tokenizer that does not load. A duplicate is one reason why it may not.
    twice = [finding for finding in _run("duplicates", pieces.duplicates, subject) if finding.examples]
    if findings := twice or _run("loading", _loads, subject):
        return Verdict([findings[0].check], findings)
    if base and (damage := _run("loading", _loads, base)):
        raise TokengraftError(f"The base {original} does not load: {damage[0]}")

    own: Checks = {
        "dead pieces": lambda one: [
            *pieces.dead_pieces(one, new := _new_pieces(one, base)),
            *splitting.cut_pieces(one, new),
        ],
        "added tokens": agreement.added_tokens,
    }
    if subject.names:
        own |= {"other copies": agreement.other_copies, "sizes": lambda one: completeness.sizes(one, base)}
    if subject.tokens.model and subject.tokens.model.algorithm == "bpe":
        own["tied scores"] = pieces.tied_scores
    if subject.tokens.model and subject.document:
        own[f"{JSON} against {subject.tokens.model_file}"] = lambda one: agreement.json_and_model(one, lines)
    if subject.names and JSON in subject.files and find_spec("transformers"):
        own["AutoTokenizer"] = lambda one: auto_tokenizer.against_file(one, lines)
    relative: Checks = {
        "files": lambda one: completeness.lost_files(one, base),
        "chat template": lambda one: completeness.chat_template(one, base),
        "special ids": lambda one: completeness.special_ids(one, base),
    }
    if own_module(subject.files):
        relative["auto_map"] = auto_tokenizer.lost_module
    # A lost .model is a fault already, and a kind that cannot be adapted can only be compared.
    trimmed = base and is_trimmed(subject, base)
    if base and trimmed:
        relative["trimming's promises"] = lambda one: trimming_promises(one, base, lines)
    elif base and (
        subject.tokens.model or (not base.tokens.model and model_type(subject.document) in ("BPE", "WordPiece"))
    ):
        relative["promises"] = lambda one: promises(one, base, goal or Goal(), lines)
    elif base and not base.tokens.model:
        relative["ids"] = lambda one: same_ids(one, base)
    if base and family(base.files) and "AutoTokenizer" in own:
        relative["the base's AutoTokenizer"] = lambda one: auto_tokenizer.against_base(
            one, base, renumbered=bool(trimmed)
        )
    weighty = base and all(side.names and shard_names(side.folder) for side in (subject, base))
    if base and weighty:
        name, rows = ("sliced rows", sliced_rows) if trimmed else ("new rows", stale_rows)
        relative[name] = lambda one: rows(one, base)

    findings = []
    with working("Checking", len(own) + len(relative)) as advance:
        for name, check in (own | relative).items():
            found = _run(name, check, subject)
            inherited = (
                _run(name, check, base)
                if found and base and name in own and (name != "AutoTokenizer" or JSON in base.files)
                else []
            )
            findings += [_excused(finding, inherited) for finding in found]
            advance(1)
    return Verdict(["loading", "duplicates", *own, *relative], list({str(one): one for one in findings}.values()))
