import base64
import re
from types import SimpleNamespace

import httpx
import pytest
from markdown_it import MarkdownIt
from prefect import flow
from prefect.runtime import flow_run
from support import wait_until

from tokengraft.errors import BasesFailedError
from tokengraft.progress import working
from tokengraft.report import plots
from tokengraft.report.markdown import literal
from tokengraft.report.models import Report
from tokengraft.storage.store import Store
from tokengraft.tasks import artifacts
from tokengraft.tasks.publish import publish
from tokengraft.tasks.run import caching_in


@pytest.fixture
def posted(prefect_server):
    def of_run(run_id):
        chosen = {"artifacts": {"flow_run_id": {"any_": [run_id]}}}
        return {one["key"]: one for one in httpx.post(f"{prefect_server}/artifacts/filter", json=chosen).json()}

    return of_run


def test_a_run_leaves_its_summary_tables_and_plots(report, posted, tmp_path):
    @flow
    def publishing():
        with caching_in(Store(str(tmp_path / "store"))) as run:
            files = run.store.put_all({"a.txt": b"a"})
            result = SimpleNamespace(files=lambda: files, report=lambda: Report(**report | {"output": "final"}))
            written = publish(run.store, "base", str(tmp_path / "draft"), result)
            artifacts.post_comparison([Report(**written)], {"<unk>": "Damaged."})
            return flow_run.id, written, run.stages

    run_id, written, stages = publishing()
    assert list(written["files"]) == ["README.md", "a.txt", "report.html"]
    assert [(stage["name"], stage["cached"]) for stage in stages] == [("publish", False)]
    found = posted(run_id)
    assert found.keys() == {"summary-base", "comparison"}
    summary, comparison = found["summary-base"]["data"], found["comparison"]["data"]
    assert summary.startswith("**Gain:** The test text needs 50% fewer tokens.\n\n**Cost:** Chinese needs 140% more")
    for said in "final/report.html", "| Fertility | 5.000 | 2.500 |", "| Han | 1,400 | 0 |", "| Latin (keep text) |":
        assert said in summary
    assert "| Chinese +140.0% |" in comparison and "- `<unk>` failed: Damaged." in comparison
    image = "".join(base64.b64decode(one).decode() for one in re.findall(r"base64,(.*)\)", summary))
    page = (tmp_path / "draft/report.html").read_text()
    drawn = plots.plots(Report(**report))
    assert all(drawn[name].marks in image and drawn[name].marks in page for name in ("curve", "costs"))


@pytest.mark.parametrize(
    "text",
    [
        "<unk> <img src=x>",
        "![a b](http://x/y)",
        "*a b* _c_ ~~d~~",
        "`a` ``<b> `",
        "&lt; a\\",
        "# a",
        "> a",
        "a_b <0.1%",
        "run `tokenizer evaluate 'a`<b>' x`.",
    ],
)
def test_text_stays_text_in_markdown(text):
    opening, inline, _ = MarkdownIt("commonmark").enable("strikethrough").parse(literal(text))
    assert opening.tag == "p" and {token.type for token in inline.children} <= {"text", "code_inline"}
    assert "".join(token.content for token in inline.children) == text


def _bases_failed(count, result):
    error = BasesFailedError(f"{count} of 3 bases failed.\n  gated: No access.")
    error.result = result
    return error


@pytest.mark.parametrize(
    ("during", "after", "last"),
    [
        (None, None, None),
        (ValueError(), None, (25, "Stopped: Counting")),
        (None, ValueError(), (0, "Stopped: the run's logs say why")),
        (None, _bases_failed(1, {}), (100, "Finished, but 1 of 3 bases failed.")),
        (None, _bases_failed(3, None), (0, "Stopped: 3 of 3 bases failed.")),
    ],
)
def test_progress_follows_the_work_in_one_artifact(posted, monkeypatch, during, after, last):
    monkeypatch.setattr(artifacts, "_UPDATE_SECONDS", 0.05)
    run_ids = []

    def shown():
        return [(one["data"], one["description"]) for one in posted(run_ids[0]).values() if one["type"] == "progress"]

    @flow
    def counting():
        run_ids.append(flow_run.id)
        with artifacts.progress_artifacts():
            with working("Counting", 8) as advance:
                advance(2)
                wait_until(lambda: shown() == [(25, "Counting")], 30, "the progress artifact")
                if during:
                    raise during
            if after:
                raise after

    assert counting(return_state=True).is_failed() == bool(during or after)
    assert shown() == ([last] if last else [])
