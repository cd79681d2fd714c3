"""Open the report in a real browser, and run the notebook in a real kernel."""

import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import reference
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
# Without these, Chromium contacts its maker's servers when it starts.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.mark.skipif(sys.platform == "win32", reason="needs < in a file's name")
def test_the_report_works_on_a_phone_and_a_desktop(small, cli, browser, tmp_path):
    x, y, _ = reference.problem(150, 6)
    name = f"<u>{'long' * 20}.npz"
    np.savez(name, x_train=x, y_train=y)
    (tmp_path / "out").mkdir()
    shutil.copy(Path(__file__).with_name("results-format-1.json"), tmp_path / "out/results.json")
    assert cli("lab", "run", "epochs", "--data", name, "--seeds", 2, "-o", "out")[0] == 0

    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "out/report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("u").count() == 0
    assert page.get_by_text("of 2 seeds").first.is_visible()
    assert page.get_by_text("error 85.3% at 1·n").is_visible()  # from the stored run

    numbers = page.locator("details:has(table)").first
    for closed in page.locator("details:not([open]) > summary").element_handles():
        closed.click()
    assert numbers.get_by_text(name).first.is_visible()

    for width, panels_across in (320, 1), (390, 1), (1280, 3):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("scrollTo(0, 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        images = page.evaluate(
            "[...document.images].map(image => [image.naturalWidth, image.x, image.y, image.height])"
        )
        pixels, lefts, tops, heights = np.transpose(images)
        assert pixels.all()
        assert len(set(lefts[2:])) == panels_across
        assert tops[1] + heights[1] < 700  # Both opening pictures are on the first screen.
        assert tops[1] < page.locator(".badge").first.bounding_box()["y"]

    page.locator("a[href='#epochs']").click()
    assert page.locator("#epochs").bounding_box()["y"] == pytest.approx(0, abs=2)


def test_the_notebook_runs_and_shows_its_figures(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    for variable in "IPYTHONDIR", "JUPYTER_DATA_DIR":  # a user's own kernels and profiles stay out of it
        monkeypatch.setenv(variable, str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/lab.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=ROOT / "examples")
    for cell in notebook.cells:
        images = [output for output in cell.get("outputs", ()) if "image/png" in output.get("data", ())]
        assert len(images) == (cell.cell_type == "code" and "lab.plot(" in cell.source)
