"""report.html: one file that asks nothing of the network, and in which users' text stays text."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Mapping
from functools import cache
from importlib import resources

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from tokengraft.export.folder import TABLE
from tokengraft.measure.costs import scripts_of, writing_of
from tokengraft.measure.excerpts import SENTENCES, direction, segments
from tokengraft.measure.models import Sample
from tokengraft.report import plots, summary, tables
from tokengraft.report.models import Report
from tokengraft.report.tables import Table, evaluation_of
from tokengraft.vocab.kinds import KINDS
from tokengraft.vocab.load import encoder_in
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.scripts import SHARED


def _asset(name: str) -> str:
    return resources.files("tokengraft.report").joinpath(name).read_text(encoding="utf-8")


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["legible"] = summary.legible
    style, script = _asset("page.css"), _asset("page.js")
    # Were anything ever to slip past the escaping, the browser would still run and fetch nothing but these two.
    hashes = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script))
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'"
    fixed = {"style": Markup(style), "script": Markup(script), "policy": policy.format(*hashes)}
    return environment.from_string(_asset("page.html"), fixed | {"svg": plots.svg})


def _replaced(report: Report, content: bytes) -> Table:
    def shown(cell: str) -> str:
        piece = re.sub(r"^'(?=\s*[-=+@])", "", cell)  # the table's guard against spreadsheet formulas
        return KINDS[report.model.type].readable(piece) if report.model else piece

    records = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    rows = [[record["id"], shown(record["old_piece"]), shown(record["new_piece"])] for record in records]
    return Table(["Id", "Old piece", "New piece"], rows)


def _version_changes(report: Report, replaced: Table) -> Table:
    pieces = {i: new for i, _, new in replaced.rows}
    rows = [[str(i), pieces.get(str(i), "(no longer a new piece)")] for i in report.changed_ids or []]
    return Table(["Id", "Piece now"], rows)


def _built_samples(report: Report, files: Mapping[str, bytes]) -> list[Sample]:
    """Built-in sentences in the main script of a tokenizer that was trained from scratch."""
    main = next((script for script in tables.script_counts(report) if script != SHARED), None)
    fitting = (lines for lines in sample_lines().values() if main in scripts_of(writing_of("".join(lines))))
    encoder, lines = encoder_in(files), next(fitting, [])[:SENTENCES]
    return [Sample(direction=direction(line), after=segments(encoder, line)) for line in lines]


def render(report: Report, files: Mapping[str, bytes]) -> bytes:
    """Of the result's `files`, an adapted one's page needs its table of ids, and a built one's its tokenizer."""
    built = report.kind == "build"
    replaced = _replaced(report, files.get(TABLE, b""))
    searchable = {
        "replaced": replaced,
        "changed": _version_changes(report, replaced),
        "dropped": tables.dropped(report),
    }
    page = _template().render(
        report=report,
        evaluation=evaluation_of(report),
        headline=summary.headline(report),
        findings=summary.findings(report),
        notes=summary.notes(report),
        plots=plots.plots(report),
        tables=tables,
        samples=_built_samples(report, files) if built else evaluation_of(report).samples,
        searchable=searchable,
    )
    # A path that is not UTF-8 reaches Python as lone surrogates.
    return page.encode(errors="backslashreplace")
