import base64
import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from playwright.sync_api import sync_playwright

import made_up
from withstand.report.answer import answer
from withstand.report.export import Table
from withstand.report.page import write_report

REPORT = Path(__file__).parents[1] / "stages" / "report.py"
NAMES = ["<b>", "$x_1", "=1+1", "数字", "</script><!--", "a_very_long_name_" * 6]
TWO = {"standard": "standard", "pgd": "pgd"}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def results():
    findings = {"pgd": [{"code": "zero", "message": "gradients are <b>zero</b>", "masking": True}]}
    return made_up.results(models=TWO, seeds=[3, 4], images=60, classes=NAMES, examples=30, findings=findings)


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(results, path)
    return path


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("the report's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def opened(browser, path, width=1100):
    """The page, which must make no request and log no error while it is open."""
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}, offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


def shown_verdicts(page):
    return page.locator(".card strong").all_text_contents()


def true_verdicts(results, name, epsilon):
    return results.models[name].verdicts(epsilon)[0, results.examples.index].tolist()


def test_the_answer_is_computed_from_the_counts():
    results = made_up.results(models={"m": "imported"}, images=8, audit_only=True)
    model = results.models["m"]
    model.radius[0] = [0, 0.1, 0.16, 0.2, 0.3, 0.3, np.inf, np.inf]
    model.proved_to[0] = [-np.inf, 0, 0, 0.12, 0.16, 0.16, 0.24, 0]
    assert answer(results, "m") == (
        "gets 7 (87.5%) right when nobody attacks. Under attack it keeps at least 3 (37.5%), "
        "which is proved, and at most 5 (62.5%); 2 are undecided."
    )
    model.proved_to[0, 3:] = 0.16
    assert "exactly 5 (62.5%)" in answer(results, "m")
    model.no_proofs = "it uses Sigmoid"
    assert "at most 5 (62.5%). Nothing is proved" in answer(results, "m")


def test_the_answer_gives_the_gain_and_any_masking(results):
    counts = {name: (model.radius > 0.16).mean() for name, model in results.models.items()}
    gain = 100 * (counts["pgd"] - counts["standard"])
    assert f"worst case is {gain:.1f} points higher and" in answer(results, "pgd")
    assert ["masked" in answer(results, name) for name in TWO] == [False, True]


def test_markdown_cells_read_back_as_they_were():
    cells = [*NAMES, "a|b", "*x* `y` [z](w)", "back\\slash &amp; ~~s~~"]
    text = Table("", ["Class"], [[cell] for cell in cells]).markdown()
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    read = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert read == [[("text", cell)] for cell in ["Class", *cells]]


def test_latex_cells_are_escaped():
    lines = Table("", ["Class", "ε"], [["[a] $x_1 & 5% #{\\}~^", "<b>\nc"]]).latex().splitlines()
    assert lines[1] == r"\begin{tabular}{lr}"
    assert lines[3] == r"Class & $\varepsilon$ \\"
    assert lines[5] == (
        r"{[}a] \$x\_1 \& 5\% \#\{\textbackslash{}\}\textasciitilde{}\textasciicircum{} & "
        r"\textless{}b\textgreater{} c \\"
    )


def test_the_stage_writes_the_same_bytes_from_saved_results(results, report, tmp_path):
    results.save(tmp_path / "metrics")
    subprocess.run([sys.executable, REPORT], cwd=tmp_path, check=True)
    assert (tmp_path / "plots" / "report.html").read_bytes() == report.read_bytes()


def test_many_large_examples_stay_under_two_megabytes(tmp_path):
    results = made_up.results(models={"m": "imported"}, shape=(3, 128, 160), images=50, examples=50)
    write_report(results, path := tmp_path / "report.html")
    assert 1_500_000 < path.stat().st_size < 2_000_000
    assert re.search(r"Only \d+ of the 50", path.read_text(encoding="utf-8"))


def test_the_page_opens_with_the_answer_and_keeps_names_as_text(browser, report, results):
    with opened(browser, report) as page:
        sections = page.locator("section").evaluate_all("all => all.map(section => section.id)")
        assert " ".join(sections) == "answer threat bracket curves classes transfer explorer checks limits"
        assert page.locator(".answer").all_text_contents() == [f"{n} {answer(results, n)}" for n in TWO]
        assert "2.56 in the data's own units" in page.inner_text("#threat")
        assert page.locator("#classes-table tbody th").all_text_contents() == NAMES
        assert all(f"class {name}" in page.inner_text("#cards") for name in NAMES)
        assert "gradients are <b>zero</b>" in page.inner_text("#checks")
        assert page.locator("b").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_explorer_works_by_mouse(browser, report, results):
    with opened(browser, report) as page:
        page.select_option("#model", "pgd")
        page.select_option("#radius", "0.2")
        page.click("#more")
        verdicts = true_verdicts(results, "pgd", 0.2)
        assert shown_verdicts(page) == verdicts
        assert page.is_hidden("#more")
        proved = (results.models["pgd"].proved_to[0] >= 0.2).sum()
        assert f"pgd, seed 3, at ε = 0.2: {proved} proved" in page.inner_text("#tally")

        page.select_option("#verdict", "broken")
        assert set(shown_verdicts(page)) == {"broken"}
        first, attacked = verdicts.index("broken"), page.locator(".card figure").nth(2)
        assert attacked.text_content() == f"predicts {NAMES[results.examples.prediction['pgd'][first]]}"
        drawn = Image.open(io.BytesIO(base64.b64decode(attacked.locator("img").get_attribute("src")[22:])))
        assert np.allclose(np.asarray(drawn) / 255, results.examples.witness["pgd"][first, 0], atol=1 / 255)


def test_the_explorer_works_by_keyboard(browser, report, results):
    with opened(browser, report) as page:
        page.focus("#model")
        for key in ["ArrowDown", "Tab", "ArrowUp", "Tab", "Tab", "Enter"]:
            page.keyboard.press(key)
        assert shown_verdicts(page) == true_verdicts(results, "pgd", 0.12)


def test_a_table_is_copied_as_latex(browser, report):
    with opened(browser, report) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        table = page.locator("#classes-table")
        table.get_by_text("LaTeX", exact=True).click()
        table.get_by_role("button", name="Copy LaTeX").click()
        table.get_by_role("button", name="Copied").wait_for()
        assert "\n\\$x\\_1 & 10 & " in page.evaluate("navigator.clipboard.readText()")


def test_nothing_overflows_a_phone(browser, report):
    with opened(browser, report, width=340) as page:
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        assert page.locator(".curves img").first.bounding_box()["width"] > 300


def test_a_lone_audit_of_private_data_shows_counts_and_no_pixels(browser, tmp_path):
    options = {"shape": (13,), "source": "user", "units": None, "norm": "l2", "epsilons": [0.16]}
    results = made_up.results(models={"m": "imported"}, no_proofs=["m"], audit_only=True, **options)
    write_report(results, path := tmp_path / "out" / "report.html")
    assert b"data:image/png" not in path.read_bytes()
    with opened(browser, path) as page:
        assert page.inner_text("#tally").startswith("m at ε = 0.16: 0 proved")
        assert "report.examples" in page.inner_text("#explorer")
        assert "Sigmoid" in page.inner_text("#answer")
        assert page.locator("#headline-table thead th").all_text_contents() == [
            "Model",
            "Worst case",
            "Clean",
        ]
        assert page.locator("#transfer").count() == 0
