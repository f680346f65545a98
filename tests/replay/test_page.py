import io
import shutil

import pytest
from playwright.sync_api import sync_playwright
from rich.console import Console

from slatewise.replay.page import render
from slatewise.replay.terminal import print_report
from tests.needs import need
from tests.replay.steps import by_hand, report_of

ITEMS = ["<script>document.title = 'ran'</script>", '"><img src="picture.png">', "x" * 256, "b"]
ARM = "[red]<b>arm</b>[/oops]\x1b[2J"


@pytest.fixture(scope="module")
def report():
    cases = [
        by_hand(n, ITEMS, ITEMS, [ITEMS[n % 3 // 2]], user=f"<i>{n}</i>", arm=[ARM, "control"][n % 2])
        for n in range(300)
    ]
    strategies = {"full": lambda request: request.item_ids[::-1], "ctr": lambda request: request.item_ids}
    return report_of(cases, strategies, shuffled=True)


@pytest.fixture(scope="module")
def browser():
    need(shutil.which("chromium"), "Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, report, tmp_path):
    file = tmp_path / "report.html"
    file.write_text(render(report), "utf-8")

    def visit(**options):
        page, fetched = browser.new_page(**options), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(file.as_uri())
        assert fetched == [file.as_uri()]
        return page

    return visit


def test_ids_that_look_like_markup_stay_text(visit):
    page = visit()
    assert page.title() == "Slatewise replay"
    assert page.locator("script, img, i, b").count() == 0
    assert page.locator("#examples ol").first.locator("bdi").all_inner_texts() == ITEMS


def test_page_states_the_verdict_and_draws_the_figures(visit, report):
    page = visit()
    assert "trust: NDCG@10" in page.locator("#verdict").inner_text()
    assert "full is worse than the logged order" in page.locator("#verdict").inner_text()
    assert f"{report.scores['full']['ndcg'].value:.3f}" in page.locator("table").first.inner_text()
    assert page.locator("#learning-curve circle").count() == 2 * len(report.learning_curve)
    worse, same = (dot.bounding_box()["x"] for dot in page.locator("#gains circle").all())
    assert worse < same - 100


def test_on_a_phone_the_page_does_not_scroll_sideways(visit):
    page = visit(viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_in_dark_mode_text_is_light_on_dark(visit):
    body = visit(color_scheme="dark").locator("body")
    colours = body.evaluate(
        "e => ['color', 'backgroundColor'].map(p => getComputedStyle(e)[p].match(/\\d+/g))"
    )
    assert min(map(int, colours[0])) > 200 > 60 > max(map(int, colours[1]))


def test_terminal_prints_markup_and_control_codes_as_text(report):
    console = Console(file=io.StringIO(), width=150)
    print_report(report, console)
    assert r"[red]<b>arm</b>[/oops]\x1b[2J" in console.file.getvalue()
