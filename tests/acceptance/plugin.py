"""Makes a pytest process one of those that share a stage of the acceptance.

ACCEPTANCE_FOLDER is where they claim tests and write verdicts. With ACCEPTANCE_ON_CPU set, tests
marked gpu are reported as not run, and those of the others whose id contains its value are run.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

FOLDER = Path(os.environ["ACCEPTANCE_FOLDER"])
ON_CPU = os.environ.get("ACCEPTANCE_ON_CPU")
MISSING = re.compile(r"ModuleNotFoundError: No module named '(?!tests|trainbench)(\w+)")


def verdict_file(name: str) -> Path:
    return FOLDER / f"{hashlib.sha256(name.encode()).hexdigest()}.json"


def record(name: str, verdict: str, detail: str = "", **more: Any) -> None:
    verdict_file(name).write_text(
        json.dumps({"test": name, "verdict": verdict, "detail": detail} | more)
    )


def claim(name: str) -> bool:
    try:
        verdict_file(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    record(name, "failed", "it did not end")
    return True


def judge(report: pytest.TestReport | pytest.CollectReport) -> tuple[str, str]:
    if report.skipped and isinstance(report.longrepr, tuple):
        return "skipped", report.longrepr[2].removeprefix("Skipped: ")
    if not report.failed:
        return "passed", ""
    if missing := MISSING.search(report.longreprtext):
        return "skipped", f"needs the package {missing[1]}"
    errors = [line[1:].strip() for line in report.longreprtext.splitlines() if line[:2] == "E "]
    return "failed", " ".join(errors)[:400]


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    report = (yield).get_result()
    name = f"{collector.nodeid} (all its tests)"
    if not report.passed and claim(name):
        record(name, *judge(report))


REPORTS: list[pytest.TestReport] = []


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    REPORTS.append(report)


def pytest_runtestloop(session: pytest.Session) -> bool:
    for item in session.items:
        needs_gpu = item.get_closest_marker("gpu") is not None
        wanted = needs_gpu or (ON_CPU is not None and ON_CPU in item.nodeid)
        if not wanted or not claim(item.nodeid):
            continue
        if needs_gpu and ON_CPU is not None:
            record(item.nodeid, "not run", "needs a GPU")
            continue
        REPORTS.clear()
        start = time.monotonic()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        worst = max(REPORTS, key=lambda report: (report.failed, report.skipped))
        seconds = round(time.monotonic() - start, 1)
        record(item.nodeid, *judge(worst), seconds=seconds, figures=dict(item.user_properties))
    return True
