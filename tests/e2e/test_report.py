"""The report, in a real browser that has no network."""

import contextlib
import re
import shlex
import shutil
import sqlite3

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.site import ONCE
from tests.e2e.support import require, wait_for

NASTY = "</script><b>"


@contextlib.contextmanager
def opened(report, width=1280):
    """Yields the page once its charts are drawn, and then checks that nothing went wrong."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "the Debian package chromium")
    with sync_playwright() as playwright:
        no_names = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(executable_path=program, args=[no_names])
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        problems, requests = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri(), timeout=0)
        wait_for(lambda: problems or page.evaluate("document.body.dataset.drawn"), "the charts")
        yield page
        assert problems == []
        assert [url for url in requests if not url.startswith(("blob:", "data:"))] == [page.url]
        marks = "(chart) => chart.querySelectorAll('.point, .js-line, .hm image').length"
        assert all(chart.evaluate(marks) for chart in page.locator(".chart").all())
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def write_report(site, *arguments):
    site.cli("report", *arguments, "-o", "report.html")
    return site.folder / "report.html"


def test_it_shows_what_compare_prints_and_names_as_text(site):
    fleet = Fleet(site)
    fleet.add("a", fail="gan")
    fleet.add(NASTY, speed=1.5)
    options = ("--on", "each", "--batch", "16,64", "--threads", "1,2", "--name", NASTY)
    site.cli("run", "fnn", "gan", *options, status=1)
    printed = [
        re.split(r"\s{2,}", line)
        for line in site.cli("compare").stdout.splitlines()
        if re.match(r"c\d+ ", line)
    ]
    with opened(write_report(site), width=400) as page:
        rows = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
        shown = page.locator("tbody tr").evaluate_all(rows)
        assert len(printed) == 16
        assert [row for row in printed if row not in shown] == []
        bars = page.evaluate("document.getElementById('chart-0').data[0].x")
        speedups = [case["speedup"] for case in site.rows("compare") if case["workload"] == "fnn"]
        assert bars == sorted(speedups, reverse=True)

        assert page.locator("b, tspan[style*=bold]").count() == 0
        assert NASTY in page.locator("h1").inner_text()
        assert NASTY in page.locator("#findings li").first.inner_text()
        assert NASTY in page.locator("#chart-0").text_content()
        titles = page.locator("h2").all_inner_texts()
        assert {"Speed", "Learning", "Sweeps", "Failures", "Environment"} <= set(titles)
        assert not {"Scaling", "Roofline"} & set(titles)
        assert page.locator(".hm").count() > 0

        with page.expect_download() as download:
            page.locator("button").first.click()
        assert download.value.path().read_text().startswith("<svg")
        command = shlex.split(page.locator("pre").inner_text())
    again = site.rows(*command[1:], "--dry-run")
    assert again == site.rows("run", "fnn", "gan", *options, "--dry-run")


def test_real_runs_fill_every_section(site):
    site.cli("run", "matmul", "memory", "--steps", "2", *ONCE)
    site.cli(
        "run", "allreduce", "--ranks-per-node", "2", "--set", "max_bytes=4K", "--steps", "2", *ONCE
    )
    site.cli("run", "fnn", "--epochs", "2", "--ranks-per-node", "1,2", *ONCE)
    site.cli("run", "cnn-mnist", "--seconds", "2", *ONCE)
    with opened(write_report(site, "--all")) as page:
        titles = set(page.locator("h2").all_inner_texts())
        assert {"Scaling", "Inside a step", "Roofline", "Utilisation, memory and energy"} <= titles
        assert {"fnn: test accuracy", "allreduce"} <= set(
            page.locator("figcaption").all_inner_texts()
        )


def test_a_report_of_5000_runs_stays_usable(site):
    Fleet(site).add("a")
    (run,) = site.rows("run", "paradnn-fc", "--set", "nodes=1", *ONCE)
    site.close()
    multiply(site.home / "results.db", run, cases=1000, repeats=5)
    report = write_report(site)
    assert report.stat().st_size < 7e6
    with opened(report) as page:
        assert "5,001 runs of 1,001 cases" in page.locator("header").inner_text()
        assert page.locator("#findings li").count() <= 30
        assert 5 <= page.locator(".chart").count() <= 40
        assert page.locator(".chart").first.bounding_box()["height"] < 1200


def multiply(file, run, cases, repeats):
    """Copies the one run in the database into a grid of sizes and batches."""
    with contextlib.closing(sqlite3.connect(file)) as db, db:

        def copy(table, where, **changes):
            names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(f":{name}" if name in changes else name for name in names)
            db.execute(f"INSERT INTO {table} SELECT {values} FROM {table} WHERE {where}", changes)

        for case in range(2, cases + 2):
            nodes, batch = 32 * (1 + case // 20), 8 * (1 + case % 20)
            same = {"case_id": f"{run['campaign_id']}-c{case}", "global_batch": batch}
            same["work_hash"] = str(nodes)
            rate = 1e6 * batch / (batch + 30) / nodes
            figures = {"samples_per_s": rate, "succeeded": repeats, "log_deviation": 0.01}
            settings = f'{{"nodes":"{nodes}"}}'
            copy("stored_cases", "number = 1", number=case, settings=settings, **figures, **same)
            for row in range(case * repeats, (case + 1) * repeats):
                copy("stored_runs", "id = 1", id=row, run_id=f"r{row}", **same)
                for table in ("ranks", "seats", "windows", "metrics"):
                    copy(f"stored_{table}", "run = 1", run=row)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [("results.db", 2, "is no web page"), ("nowhere/report.html", 1, "cannot write")],
)
def test_it_overwrites_nothing_but_a_page(site, name, status, words):
    Fleet(site).add("a")
    site.cli("run", "fnn", *ONCE)
    assert words in site.cli("report", "-o", site.home / name, status=status).stderr
    assert len(site.rows("results")) == 1


def test_charts_keep_every_label_and_their_scale_and_a_phone_shows_the_results(site):
    Fleet(site).add("a")
    sweep = ("--precision", "fp32,bf16", "--batch", "32,128", "--threads", "1,2", "--repeat", "2")
    site.cli("run", "fnn", *sweep)
    with contextlib.closing(sqlite3.connect(site.home / "results.db", autocommit=True)) as db:
        db.execute(
            "UPDATE stored_cases SET log_deviation = 1, samples_per_s_high = 90 * samples_per_s "
            "WHERE number = 3"
        )
    with opened(write_report(site), width=400) as page:
        assert page.locator("#chart-0 .ytick").count() == 8
        spans = """(charts) => charts.map((chart) => {
            const along = chart.data[0].type === "bar" ? "x" : "y";
            const values = chart.data.flatMap((trace) => trace[along]);
            const axis = chart._fullLayout[along + "axis"];
            return axis.type === "linear" ? axis.range[1] / Math.max(...values) : 1;
        })"""
        speed_and_sweeps = page.locator("section:not(:has-text('Inside a step')) .chart")
        assert max(speed_and_sweeps.evaluate_all(spans)) < 2
        assert "cut off" in page.locator("figure").first.inner_text()
        result = page.locator("td[data-column^='samples/s']").first.bounding_box()
        assert result["x"] + result["width"] <= 400
        assert re.search(r"bf16 is .* as fast as fp32", page.locator("#findings").inner_text())
