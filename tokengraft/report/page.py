"""report.html: one file that asks nothing of the network, and in which users' text stays text."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import resources

import regex
from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup, escape

from tokengraft.jobs import package_of
from tokengraft.metrics.models import Segment
from tokengraft.report import plots, quality, summary, tables
from tokengraft.report.models import Report
from tokengraft.report.tables import Table, evaluation_of, legible
from tokengraft.report.verdict import job_module, own_text_command, verdict
from tokengraft.vocab.kinds import KINDS
from tokengraft.vocab.kinds.bytelevel import ByteLevelVocabulary
from tokengraft.vocab.load import load
from tokengraft.vocab.names import JSON, TABLE


def _asset(name: str) -> str | None:
    """`trim/report.html` is that file of the package `tokengraft.trim`."""
    package, _, name = name.partition("/")
    file = resources.files(f"tokengraft.{package}").joinpath(name)
    return file.read_text(encoding="utf-8") if file.is_file() else None


def _with_commands(line: str) -> Markup:
    parts = re.split(f"({summary.COMMAND})", legible(line))
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part[1:-1]) if n % 2 else escape(part) for n, part in enumerate(parts))


def _with_classes(segments: Sequence[Segment]) -> Iterator[tuple[Segment, str]]:
    """A mark has no width of its own and letters fuse around it, so such lines have their tokens set apart."""
    has_marks = any(regex.search(r"[\p{M}\p{Cf}]", one.text) for one in segments)
    for one in segments:
        classes: str = one.kind
        if regex.match(r"\p{M}", one.text):
            classes += " mark"
        if has_marks and not regex.search(r"[\p{Joining_Type=D}\p{Joining_Type=R}]", one.text):
            classes += " apart"
        yield one, classes


@cache
def _environment() -> Environment:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.loader = FunctionLoader(_asset)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(legible=legible, with_commands=_with_commands, with_classes=_with_classes)
    style, script = _asset("report/page.css") or "", _asset("report/page.js") or ""
    # Were anything ever to slip past the escaping, the browser would still run and fetch nothing but these two.
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script))
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'"
    environment.globals.update(style=Markup(style), script=Markup(script), policy=policy.format(*hashes))
    environment.globals.update(svg=plots.svg)
    return environment


def render_template(template: str, **values: object) -> bytes:
    # A path that is not UTF-8 reaches Python as lone surrogates.
    return _environment().get_template(template).render(values).encode(errors="backslashreplace")


def _readable(report: Report, piece: str) -> str:
    return KINDS[report.model.type].readable(piece) if report.model and piece not in report.added_tokens else piece


def _replaced(report: Report, content: bytes) -> Table:
    def shown(cell: str) -> str:
        return _readable(report, re.sub(r"^'(?=\s*[-=+@])", "", cell))  # the table's guard against spreadsheet formulas

    records = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    rows = [[record["id"], shown(record["old_piece"]), shown(record["new_piece"])] for record in records]
    return Table(["Id", "In the base", "Now"], rows)


def _version_changes(report: Report, pieces: Mapping[int, str]) -> Table:
    ids = report.changed_ids or []
    earlier = [_readable(report, piece) for piece in report.previous_pieces] or ["(not recorded)"] * len(ids)
    rows = [[str(i), old, _readable(report, pieces.get(i, ""))] for i, old in zip(ids, earlier, strict=True)]
    return Table(["Id", f"In {summary.previous_version(report)}", "Now"], rows)


def render(report: Report, files: Mapping[str, bytes]) -> bytes:
    """Of the result's `files`, an adapted one's page needs its table of ids and its tokenizer.json."""
    replaced = _replaced(report, b"" if report.trim else files.get(TABLE, b""))
    pieces = load({JSON: files[JSON]}).pieces if replaced.rows and JSON in files else {}
    # The page's script spells a byte-level vocabulary out only when it is searched, which saves every run the time.
    vocabulary = {
        "pieces": list(map(pieces.get, range(max(pieces, default=-1) + 1))),
        "bytes": bool(report.model and report.model.type == ByteLevelVocabulary.kind),
    }
    searchable = {
        "replaced": replaced,
        "changed": _version_changes(report, pieces),
        "dropped": tables.dropped(report),
    }
    return render_template(
        "report/page.html",
        report=report,
        verdict=verdict(report),
        own_text_command=own_text_command(report),
        evaluation=evaluation_of(report),
        summary=summary,
        plots=plots.plots(report),
        quality=quality,
        tables=tables,
        job=job_module(report),
        own_section=f"{package_of(report.kind)}/report.html",
        samples=report.samples or evaluation_of(report).samples,
        searchable=searchable,
        vocabulary=vocabulary,
    )
