import shutil

import pytest

from chronos_dist import backtest, forecast, score
from chronos_dist.reporting.page import write_report
from chronos_dist.storage.location import Location
from tests.support import make_job, make_sales

NAME_WITH_HTML = "<img src=x onerror=document.title='run'> & </svg>"


def create_report(directory, item_count, freq="D") -> Location:
    frame = make_sales(item_count, freq=freq).assign(dept=NAME_WITH_HTML)
    frame["units"] = frame.units.where(frame.item != "i0", frame.units * 100).where(frame.item != "i1")
    job = make_job(directory, frame.assign(item=frame.item + NAME_WITH_HTML), static=["dept"]) | {
        "name": NAME_WITH_HTML
    }
    job["model"] = {"name": "seasonal-naive"}
    backtest(job, backtest={"season": 7})
    forecast(job, origin=frame.date.iloc[-3].to_pydatetime())
    score(job)
    forecast(job)
    return write_report(job["output"]["path"])


@pytest.mark.parametrize("width", [390, 1280])
def test_report_fits_viewport_makes_no_requests_and_escapes_names(tmp_path, width):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs Chromium")
    report = create_report(tmp_path, 8)
    requests = []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.uri)
        assert (len(requests), page.title(), page.locator("img, script").count()) == (1, "Forecast report", 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for section in ("segments", "sellers", "misses", "changes", "skipped"):
            assert "<img src=x onerror=document.title=" in page.inner_text(f"#{section}-1")
        assert page.locator("#leaderboard-1 tr").count() == 3
        assert "2 of 7" in page.inner_text("#accuracy-1")
        bands = [band.bounding_box() for band in page.locator("path.band").all()]
        assert len(bands) == 12
        assert all(band["width"] > 20 and band["height"] > 10 for band in bands)


@pytest.mark.parametrize("freq", ["D", "h"])
def test_report_size_is_independent_of_catalog_size(tmp_path, freq):
    small_size = create_report(tmp_path / "20", 20, freq).get_info().size
    large_size = create_report(tmp_path / "3000", 3000, freq).get_info().size
    assert large_size < 1.05 * small_size < 100_000


@pytest.mark.parametrize(("command", "hint"), [(forecast, "No backtest yet"), (backtest, "No forecast yet")])
def test_report_names_command_that_has_not_run(tmp_path, command, hint):
    job = make_job(tmp_path, make_sales())
    command(job)
    assert hint in write_report(job["output"]["path"]).read().decode()
