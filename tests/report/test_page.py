import json
from contextlib import ExitStack

import pytest
from support import EXAMPLES, tokenizer
from tokenizers import Tokenizer, models

from tokengraft.report import page as pages
from tokengraft.report.models import Report

MARKUP = "</script><img src=x onerror=document.title=1>{{7*7}}&amp;<!--"
MARKED = f"تقع المدينة القديمة على ضفة النهر وتحيط بها البساتين من الشمال {MARKUP}"
JOINED = "يستخدم المهندسون المستشفيات الحديثة ሰ للتعليم"


def render(report, files):
    return pages.render(Report(**report), files)


@pytest.fixture(scope="module")
def result(prefect_server, mistral, tmp_path_factory):
    """A real run, with markup in its corpus, its test text and its base's name."""
    folder = tmp_path_factory.mktemp("page")
    (folder / "<i>base.model").write_bytes(mistral.read_bytes())
    (folder / "corpus.txt").write_text((EXAMPLES / "arabic.txt").read_text() + f"{MARKED}\n")
    (folder / "test.txt").write_text(f"{MARKED}\n{JOINED}\n")
    arguments = "--original <i>base.model --training-data corpus.txt --test-text test.txt --output out --evaluate"
    run = tokenizer("pipeline", *arguments.split(), "--replacement-languages", "CJK_merged", cwd=folder)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines()[-1] == "Report: out/report.html"
    return folder / "out"


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from its bytes. The page must ask for nothing else, and raise no error."""
    trouble = []

    def open_page(content, **options):
        (path := tmp_path / "report.html").write_bytes(content)
        page = stack.enter_context(browser.new_page(**options))
        page.on("request", lambda request: request.url != path.as_uri() and trouble.append(request.url))
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.goto(path.as_uri())
        page.trouble = trouble
        return page

    with ExitStack() as stack:
        yield open_page
    assert not trouble


def rows(page, section):
    return page.eval_on_selector_all(
        f"#{section} tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
    )


def test_a_real_run_shows_its_figures(result, visit):
    report, page = json.loads((result / "report.json").read_text()), visit((result / "report.html").read_bytes())
    before, after = (f"{report['evaluation'][side]['fertility']:.3f}" for side in ("before", "after"))
    assert rows(page, "fertility")[0] == ["Fertility", before, after]
    assert page.locator("figure svg").count() == 4 and page.locator("#curve-plot circle").count() == 6
    assert ["Han", "1,459", "0"] in rows(page, "scripts")
    costs = {row[0]: row for row in rows(page, "costs")}
    assert costs["Chinese"][1].startswith("+") and costs["English"][1:3] == ["0%", "0% of 12"]
    assert page.locator("#checks li").all_inner_texts() == report["checks"]
    assert page.inner_text("#replaced output") == "1,459 of 1,459"
    page.fill("#dropped input", "U+0026")
    assert [row[:3] for row in rows(page, "dropped")] == [["&", "U+0026", "1"]]


def test_markup_in_the_corpus_stays_text_even_without_the_policy(result, visit):
    page = visit((result / "report.html").read_bytes(), bypass_csp=True)
    assert page.locator("#samples dd").all_text_contents().count(MARKED) == 2
    assert page.title() == "<i>base: tokengraft report"
    assert page.locator("img, i").count() == 0


def test_markup_in_every_other_field_stays_text(report, visit):
    segments = [{"text": MARKUP, "tokens": 1, "kind": "new"}]
    report["evaluation"]["samples"] = [{"direction": "ltr", "before": segments, "after": segments}]
    report |= {"name": MARKUP, "base": MARKUP, "notes": [MARKUP], "checks": [MARKUP]}
    report["learnt"] = {
        "languages": [{"name": "Latin", "script": "Latin", "slots": 1, "pieces": 1, "examples": [MARKUP]}]
    }
    table = f"id,old_piece,new_piece\n7,'=中,{MARKUP}\n8,,a\u202e\n"
    page = visit(render(report, {"replaced_ids.csv": table.encode()}), bypass_csp=True)
    assert rows(page, "replaced") == [["7", "=中", MARKUP], ["8", "", "a⟨202E⟩"]]
    assert page.inner_text("body").count(MARKUP) == 9 and page.locator("img").count() == 0


def test_the_policy_stops_a_script_that_slipped_in(report, visit):
    page = visit(render(report, {}).replace(b"<main>", b"<main><script>document.title = 'ran'</script>"))
    assert page.title() != "ran" and "Content Security Policy" in page.trouble.pop()


def test_arabic_runs_right_to_left_and_stays_joined_across_colours(result, visit):
    page = visit((result / "report.html").read_bytes())
    for line in page.locator("#samples dd", has_text=JOINED).all():
        first, second = (line.locator("span").nth(n).bounding_box() for n in (0, 1))
        assert first["x"] > second["x"]
        assert line.locator(".bytes").all_text_contents() == ["ሰ"]
        # Letters that fall apart take their isolated forms, which have other widths.
        coloured, plain = line.evaluate("""line => {
            const range = new Range()
            const width = () => { range.selectNodeContents(line); return range.getBoundingClientRect().width }
            const coloured = width(); line.textContent = line.textContent; return [coloured, width()]
        }""")
        assert coloured == pytest.approx(plain, abs=1.5)
    assert page.locator("#samples dd", has_text=JOINED).count() == 2


def test_a_large_table_is_searched_whole_and_drawn_a_page_at_a_time(report, visit):
    table = "id,old_piece,new_piece\n" + "".join(f"{i},old{i},▁Word{i}x\n" for i in range(32_000))
    page = visit(render(report | {"changed_ids": [5, 40_000]}, {"replaced_ids.csv": table.encode()}))
    assert len(rows(page, "replaced")) == 200
    page.click("#replaced button")
    assert [row[0] for row in rows(page, "replaced")] == list(map(str, range(400)))
    page.fill("#replaced input", " word31999x")
    assert rows(page, "replaced") == [["31999", "old31999", "▁Word31999x"]]
    assert page.inner_text("#replaced output") == "1 of 32,000" and page.is_hidden("#replaced button")
    assert rows(page, "changed") == [["5", "▁Word5x"], ["40000", "(no longer a new piece)"]]


def test_it_fits_a_phone_and_follows_dark_mode(result, visit):
    page = visit((result / "report.html").read_bytes(), viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    brightness = "(element, name) => Math.max(...getComputedStyle(element)[name].match(/\\d+/g))"
    assert page.eval_on_selector("body", brightness, "backgroundColor") < 50
    assert page.eval_on_selector("svg text", brightness, "fill") > 200


def test_byte_level_pieces_and_weights_without_an_evaluation(report, weights, visit):
    report |= {"model": {"type": "byte-level", "habits": {}}, "evaluation": None, "weights": weights}
    page = visit(render(report, {"replaced_ids.csv": "id,old_piece,new_piece\n9,ä¸,ĠØ¨\n".encode()}))
    assert rows(page, "replaced") == [["9", r"\xe4\xb8", "▁ب"]]
    assert [row[1] for row in rows(page, "weights")] == ["1.900", "2.800", "2.300"]
    assert page.locator("#scripts svg").count() == 1


def test_a_build_shows_sentences_cut_by_its_own_tokenizer(report, visit):
    files = {"tokenizer.json": Tokenizer(models.BPE({"?": 0, "T": 1}, [], unk_token="?")).to_str().encode()}
    built = {"kind": "build", "name": "tiny", "vocabulary_size": 2, "scripts": {"after": {"Shared": 1, "Latin": 1}}}
    page = visit(render(built | {"evaluation": {"after": report["evaluation"]["after"]}}, files))
    assert rows(page, "fertility")[0] == ["Fertility", "2.500"]
    assert page.locator("#samples dd").first.locator(".piece").all_inner_texts() == ["T", "T"]
