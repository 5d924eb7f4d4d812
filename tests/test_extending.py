"""What docs/design.md says that it takes to add a job, or a kind of vocabulary."""

import sys
from importlib import import_module

from grafting import ARABIC, adapt
from support import ROOT

from tokengraft import jobs
from tokengraft.deployments.definitions import forms
from tokengraft.deployments.register import parameter_schema
from tokengraft.vocab.kinds import KINDS
from tokengraft.vocab.kinds.bytelevel import ByteLevelVocabulary

JOB = {
    "copy/__init__.py": "",
    "copy/settings.py": '''
from pydantic import Field
from tokengraft.settings.forms import Form, OnePath, OneSource

class CopySettings(Form):
    """Copy a tokenizer."""
    original: OneSource = Field(description="The base.")
    output: OnePath = Field(description="The folder to write.")
    times: int = Field(1, description="How often.")
''',
    "copy/report.py": """
from dataclasses import dataclass
from tokengraft.report.models import Report
from tokengraft.report.verdict import JobPart, NextStep

@dataclass
class Copy:
    base: object
    times: int
    def files(self):
        return self.base.files
    def report(self):
        return Report(kind="copy", times=self.times, **self.base.in_report())

PART = JobPart(
    lambda report: "Copied.",
    lambda report: (f"{report.times} copies.", "None."),
    lambda report: NextStep("Use it.", "tokenizer verify DIR"),
)
""",
    "copy/report.html": "<p>The job's own section</p>",
    "flows/copy.py": '''
from prefect import flow
from tokengraft.copy.report import Copy
from tokengraft.copy.settings import CopySettings
from tokengraft.flows.session import finished, session
from tokengraft.tasks.adapt import fetch
from tokengraft.tasks.publish import publish

@flow(name="copy", persist_result=False)
def copy(settings: CopySettings):
    """Copy a tokenizer."""
    with session(settings) as run:
        result = Copy(fetch(run.store, settings.original, "base"), settings.times)
        return finished(run, publish(run.store, "base", settings.output, result))
''',
}


def test_a_folder_a_flow_and_one_entry_make_a_job(cli, prefect_server, mistral, tmp_path, monkeypatch):
    for name, source in JOB.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    for package, folder in ("tokengraft", tmp_path), ("tokengraft.flows", tmp_path / "flows"):
        monkeypatch.setattr(f"{package}.__path__", [*import_module(package).__path__, str(folder)])
    monkeypatch.setitem(jobs.JOBS, "copy", job := jobs.Job("copy", "copy", "CopySettings", "copy", ("copy",)))

    ran = cli("copy", "--original", mistral, "--output", tmp_path / "out", "--times", 3)
    assert ran.out.startswith("Gain: 3 copies.\nCost: None.\nNext: Use it."), ran.err
    assert "The job's own section" in (tmp_path / "out/report.html").read_text()
    assert "copy/custom" in map(str, forms())
    assert "times" in parameter_schema(job, {}, blank=True)["definitions"]["CopySettings"]["properties"]
    for name in [name for name in sys.modules if name.startswith(("tokengraft.copy", "tokengraft.flows.copy"))]:
        del sys.modules[name]


def test_a_class_and_one_entry_make_a_kind_of_vocabulary(cli, trim, tmp_path, monkeypatch):
    class Renamed(ByteLevelVocabulary):
        kind = "renamed"

    base = tmp_path / "base"
    base.mkdir()
    # A file that no other test has loaded, since the loader keeps what it has parsed.
    (base / "tokenizer.json").write_bytes((ROOT / "tests/data/format1/byte-base/tokenizer.json").read_bytes() + b" ")
    monkeypatch.delitem(KINDS, "byte-level")
    assert "cannot adapt it" in cli("analyze", base).err

    monkeypatch.setitem(KINDS, "renamed", Renamed)
    report = adapt(base, ARABIC, tmp_path / "out", (), grow=40)
    assert (report["model"]["type"], report["pieces"]["new"]) == ("renamed", 40)
    assert cli("verify", trim(tmp_path / "out", "Arabic"), "--original", base).status == 0
