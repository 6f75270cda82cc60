import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.clips import panning, write_frames
from tests.support import PLUGIN, validation_lines

MARKUP = "<img src=x onerror=alert(1)> & co"


@pytest.fixture
def visit():
    """Open a file in Chromium. It must ask for nothing else, and log no error."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:

        def open_page(path, width=1200):
            page, events = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("request", lambda request: events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_page


@pytest.mark.slow
def test_the_page_of_a_fit(command, tiny, visit, tmp_path):
    frames = write_frames(tmp_path / MARKUP, panning(7))
    folder = command("fit", frames, "-m", tiny().folder, "--steps", 2, *PLUGIN).folder
    page = visit(shutil.move(folder / "report.html", tmp_path / "alone.html"), width=400)
    assert page.locator("#scores tr").first.locator("th").all_inner_texts()[1:] == [
        "before",
        "after",
        "DIS",
        "zero flow",
    ]
    scores = [line["val/held_back/misfit"] for line in validation_lines(folder).values()]
    shown = page.locator("#scores tr", has_text="misfit").locator("td").all_inner_texts()
    assert list(map(float, shown[:2])) == pytest.approx([scores[0], min(scores)], abs=1e-4)
    assert page.locator("svg").count() == 2
    assert page.locator("#typical .row").count() == page.locator("#worst .row").count() == 3
    assert MARKUP in page.locator("#worst h3").first.inner_text()


def test_several_runs_stand_side_by_side(command, tiny, visit):
    runs = [tiny("--seed", seed, "-n", f"seed{seed}").folder for seed in (1, 2)]
    page = visit(command("report", *runs, *PLUGIN).folder)
    shown = page.locator("#scores tr").nth(1).locator("td").all_inner_texts()
    best = [min(line["val/scenes/epe"] for line in validation_lines(run).values()) for run in runs]
    assert list(map(float, shown[1:3])) == pytest.approx(best, abs=1e-4)
    assert page.locator("svg").first.locator("polyline").count() == 2
    assert "--overwrite" in command("report", *runs, *PLUGIN).refusal()


def test_without_the_footage_there_are_still_curves(command, tiny, tmp_path):
    frames = write_frames(tmp_path / "frames", panning(3))
    folder = command("fit", frames, "-m", tiny().folder, "--steps", 1, *PLUGIN).folder
    config = json.loads((folder / "config.json").read_text())
    config["data"]["footage"] = [str(tmp_path / "gone")]
    (folder / "config.json").write_text(json.dumps(config))
    result = command("report", folder, *PLUGIN)
    assert "gone does not exist" in result.err
    assert "<polyline" in result.folder.read_text()
    assert "not a run folder" in command("report", frames).refusal()
