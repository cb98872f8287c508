import re
import shutil
import subprocess
from itertools import pairwise

import pytest
from kit import step, task

import relevo
from relevo.sim.report import write_comparison_report

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
PHONE, DESKTOP = 360, 1280
SWEPT = [0, 0.0625, 0.125, 0.1875, 1]
LOWEST_CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const light = colours => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(c => ((c / 255 + .055) / 1.055) ** 2.4);
    return .2126 * r + .7152 * g + .0722 * b + .05;
  };
  const behind = e => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const hasText = e => [...e.childNodes].some(node => node.nodeType == 3 && node.data.trim());
  return Math.min(...[...document.querySelectorAll("main *")].filter(hasText).map(e => {
    const ratio = light([getComputedStyle(e).color]) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser(pages):
    """It starts once the pages are made, as Playwright keeps an event loop of its own in this thread."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    tab = browser.new_page(viewport={"width": DESKTOP, "height": 900})
    tab.set_default_timeout(120_000)
    yield tab
    tab.close()


@pytest.fixture(scope="module")
def pages(report, explore, tmp_path_factory):
    compared = tmp_path_factory.mktemp("report") / "comparison.html"
    write_comparison_report(compared, relevo.compare("lost-morning", runs=2, sweep={"model.trust_stale": SWEPT}))
    long = "x" * 300
    wordy = {"name": long, "tasks": [task(long, step(long, text=long))], "faults": ["*:crash"]}
    crowd = {"tasks": [task(f"w{n}", f"k{n}") for n in range(500)], "faults": ["w377:denied"]}
    targets = {"pause": "lost-morning", "faults": "middle-timeout", "wordy": wordy, "crowd": crowd}
    paths = {name: report(target).path for name, target in targets.items()}
    paths |= {"compared": compared, "explored": explore().path}
    return {name: path.as_uri() for name, path in paths.items()}


def test_pages_fetch_nothing_fit_a_phone_and_are_legible_in_both_themes(tab, pages):
    requests, complaints = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    small = [address for name, address in pages.items() if name != "crowd"]
    for address in small:
        tab.goto(address)
        backgrounds = set()
        for theme, width in [("light", DESKTOP), ("dark", PHONE)]:
            tab.emulate_media(color_scheme=theme)
            tab.set_viewport_size({"width": width, "height": 900})
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            assert tab.evaluate(LOWEST_CONTRAST) >= 4.5
            backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
    assert requests == small and not complaints


def test_one_second_calls_keep_their_names_beside_a_pause_and_a_pin_leads_to_its_decision(tab, pages):
    tab.goto(pages["pause"])
    assert tab.locator(".chart .call").all_inner_texts() == ["read_log", "read_file", "plan", "inspect_pool"]
    assert tab.locator(".call span").evaluate_all(
        "all => all.every(e => e.clientWidth && e.clientWidth == e.scrollWidth)"
    )
    tab.click(".pin.fresh_summary")
    assert "auth was refuted" in tab.inner_text(":target")


def test_500_tasks_open_as_a_short_page_whose_failure_is_a_key_press_away(tab, pages):
    tab.goto(pages["crowd"])
    assert tab.evaluate("document.documentElement.scrollHeight") < 4000
    assert "w377" in tab.inner_text("#lane-1") and not tab.is_visible("#lane-500")
    for key in ("Tab", "Enter"):
        tab.keyboard.press(key)
    assert "w377 failed: denied" in tab.inner_text(":target")
    for key in ("Tab", "Enter", "Enter"):
        tab.keyboard.press(key)
    assert tab.locator(".calls[open] .bad").is_visible()


def test_a_cell_opens_and_closes_its_run_by_keyboard(tab, pages):
    tab.set_viewport_size({"width": PHONE, "height": 700})
    tab.goto(pages["explored"])
    cell = tab.locator("button.cell.went_on").first
    cell.press("Enter")
    story = tab.locator(":popover-open")
    assert story.locator("ins").first.is_visible() and story.evaluate("e => e.scrollWidth == e.clientWidth")
    tab.keyboard.press("Escape")
    assert not story.count() and cell.evaluate("e => e == document.activeElement")


def test_a_sweeps_labels_keep_apart_on_a_phone(tab, pages):
    tab.set_viewport_size({"width": PHONE, "height": 700})
    tab.goto(pages["compared"])
    boxes = [label.bounding_box() for label in tab.locator(".plot").first.locator(".value").all()]
    assert len(boxes) > 1 and all(a["x"] + a["width"] < b["x"] for a, b in pairwise(boxes))


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext, from poppler")
@pytest.mark.parametrize(
    ("name", "folded", "chart"),
    [("faults", "hang injected", r"Timeline.*lead/queue"), ("explored", "What was told", r"Timeline.*stubborn")],
)
def test_paper_has_what_was_folded_and_a_whole_chart(tab, pages, name, folded, chart):
    tab.goto(pages[name])
    assert folded not in tab.inner_text("main")
    text = subprocess.run(["pdftotext", "-layout", "-", "-"], input=tab.pdf(), capture_output=True).stdout.decode()
    assert folded in text
    assert any(re.search(chart, sheet, re.DOTALL) for sheet in text.split("\f"))
