"""OUT.html in a real browser."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from rvtool.cli.main import cli
from tests.files import Run, write
from tests.scans import TRAITS, arguments

NAMES = ["<img/src=x/onerror=alert(1)>", "A&amp;B'$x$", "=1+1"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield (own := playwright.chromium.launch(executable_path=program))
        own.close()


def opened(browser, path):
    page, trouble = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or trouble.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, trouble.append)
    page.goto(url := Path(path).resolve().as_uri())
    assert trouble == [url]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    return page, trouble


def column(page, number):
    return page.locator(f"#hits td:nth-child({number})").all_text_contents()


@pytest.mark.parametrize("command", [*TRAITS, "mtaf --by variant"])
def test_the_page_is_redrawn_from_the_tables_and_shows_each_hit(browser, cohort, tmp_path, command):
    run = Run(arguments(cohort, "--hit-p 0.01 --region 1 --region 4", command=command), tmp_path / "out")
    assert CliRunner().invoke(cli, ["report", str(tmp_path / "out")], catch_exceptions=False).exit_code == 0
    page, _ = opened(browser, tmp_path / "out.html")
    assert page.locator("svg:has(rect)").count() == len(column(page, 1)) == run.record["hits"] > 0
    assert "2,001" in page.inner_text("body") and "S17" not in page.inner_text("body")


def test_the_table_sorts_and_names_stay_text(browser, project):
    trait = '@<b>"y"$'
    write("sets", *(f"{name} rs{k + 1}" for k, name in enumerate(NAMES)))
    project.pheno(y=None, z=None, status=None, age=None, **{'"@<b>""y""$"': project.columns["y"]})
    run = Run("multiskat --vcf g.vcf --pheno pheno.tsv --set-id sets --min-mac 1 --hit-p 1")
    page, trouble = opened(browser, "out.html")
    assert sorted(column(page, 1)) == sorted(NAMES) and trait in page.inner_text("h1")
    assert page.locator("b, svg img").count() == 0 and page.locator("svg text", has_text=trait).count() == 3
    page.click("#hits button:text-is('MAC')")
    assert column(page, 8) == ["2", "3", "4"]
    for _ in range(2):
        page.click("#hits button:text-is('p')")
    assert (p := list(map(float, column(page, 3)))) == sorted(p, reverse=True) and len(trouble) == 1
    for suffix in ("tsv", "genes.tsv", "variants.tsv", "elimination.tsv"):
        assert not any(cell[0] in "=@" for row in run.table(suffix) for cell in [*row, *row.values()])


def test_a_page_with_no_hit_says_so(browser, project):
    Run("multiskat --vcf g.vcf --pheno pheno.tsv --pheno-name y --genes genes.bed --min-mac 1 --hit-p 1e-9")
    assert "No gene passes" in opened(browser, "out.html")[0].inner_text("body")
