"""The stored verdicts, in `health`, the report, JUnit and a real Prometheus."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from xml.etree import ElementTree

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.site import Site
from tests.e2e.support import ROOT, require, wait_for
from tests.e2e.test_report import opened, write_report

pytestmark = pytest.mark.xdist_group("health")
ODD = 'a"b\\<i>'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Five checks, in which one node fades, and in the last of which another is slow."""
    made = Site(tmp_path_factory.mktemp("health"))
    try:
        fleet = Fleet(made)
        for name in (ODD, "fading", "sick"):
            fleet.add(name, noise=0.0001)
        for night in range(5):
            fleet.pace("fading", noise=0.0001, by_workload={"memory": 1 - 0.02 * night})
            fleet.pace("sick", noise=0.0001, by_workload={"matmul": 0.21 if night == 4 else 1})
            options = ("--name", "nightly", "--format", "junit")
            made.junit = made.cli("check", *options, status=int(night == 4)).stdout
        for name, speed in (("before", 1), ("after", 0.5)):
            fleet.pace(ODD, speed=speed)
            made.cli("run", "fnn", "--on", f"node={ODD}", "--name", name)
        yield made
    finally:
        made.close()


GATE = ("compare", "before", "after", "--fail-if-slower", "5%")


def test_health_has_the_latest_state_what_is_new_and_slow_decline(site):
    rows = {row["node"]: row for row in site.rows("health")}
    assert {node: (row["state"], row["new"], row["declining"]) for node, row in rows.items()} == {
        ODD: ("healthy", None, None),
        "fading": ("healthy", None, "memory on cpu has lost 8.0 % over 5 checks"),
        "sick": ("bad", "matmul on cpu: slow", None),
    }
    assert rows["fading"]["since"] < rows["sick"]["since"] == rows["sick"]["checked_at"]
    assert "new: sick: was healthy, now bad" in site.cli("health").stdout
    assert "no check" in site.cli("health", "--since", "0.001s", status=1).stderr
    (slow,) = site.sql("SELECT * FROM health WHERE verdict = 'slow'")
    assert (slow["node"], slow["test"], slow["campaign_name"]) == ("sick", "matmul", "nightly")
    assert slow["value"] == pytest.approx(0.21 * slow["reference"], rel=0.01)


def test_an_export_carries_the_verdicts(site):
    site.cli("export", "all.db")
    elsewhere = ("--home", site.folder / "other")
    site.cli("import", "all.db", "--site", "far", *elsewhere)
    states = [(row["site"], row["state"]) for row in site.rows("health", *elsewhere)]
    assert states == [("far", "healthy"), ("far", "healthy"), ("far", "bad")]


def test_the_report_says_what_check_said(site):
    with opened(write_report(site, "--all")) as page:
        findings = page.locator("#findings li").all_inner_texts()
        assert findings[0] == "The latest check of 3 nodes found 1 bad and 2 healthy."
        assert findings[1].startswith("sick is bad: matmul on cpu: slow")
        assert not [text for text in findings if text.startswith("matmul")]
        fleet = page.evaluate("document.getElementById('chart-0').data[0]")
        cells = dict(zip(zip(fleet["y"], fleet["x"], strict=True), fleet["z"], strict=True))
        assert cells["sick", "matmul, cpu"] == 21
        assert ODD in page.locator("#chart-0").text_content()
        lines = page.evaluate("document.getElementById('chart-1').data")
        assert [len(line["y"]) for line in lines] == [5] * 3


def test_a_junit_parser_reads_check_health_and_the_gate(site):
    def outcomes(text):
        (suite,) = ElementTree.fromstring(text)
        failed = [case for case in suite if case.find("failure") is not None]
        assert (len(suite), len(failed)) == (int(suite.get("tests")), int(suite.get("failures")))
        return {case.get("classname") for case in suite}, [case.get("classname") for case in failed]

    for text in (site.junit, site.cli("health", "--format", "junit").stdout):
        nodes, failed = outcomes(text)
        assert ODD in nodes and failed == ["sick"]
    assert outcomes(site.cli(*GATE, "--format", "junit", status=1).stdout)[1] == ["fnn", "gate"]
    assert "--fail-if-slower" in site.cli("compare", "--format", "junit", status=2).stderr


@contextlib.contextmanager
def serving(site, program, *options):
    """Yields the address that the program has taken on loopback."""
    require(shutil.which(program), f"the Debian package {program}")
    log = site.folder / f"{program}.log"
    with log.open("w") as output:
        words = [program, "--web.listen-address=127.0.0.1:0", *options]
        process = subprocess.Popen(words, stderr=output, cwd=site.folder, env=site.env)
    try:
        pattern = r'"Listening on" address=(127\.0\.0\.1:[1-9]\d*)'
        yield wait_for(lambda: re.search(pattern, log.read_text()), program)[1]
    finally:
        process.kill()
        process.wait()


def test_prometheus_scrapes_the_metrics_and_answers_the_dashboard(site):
    require(shutil.which("promtool"), "the Debian package prometheus")
    folder = site.folder / "textfiles"
    folder.mkdir()
    for name, command in (("health", ("health",)), ("gate", GATE)):
        text = site.cli(*command, "--format", "prometheus", status=None).stdout
        assert all(line.startswith(("# ", "trainbench_")) for line in text.splitlines())
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        (folder / f"{name}.prom").write_text(text)
    only_files = ("--collector.disable-defaults", "--collector.textfile")
    only_files += (f"--collector.textfile.directory={folder}",)
    with serving(site, "prometheus-node-exporter", *only_files) as exporter:
        job = {"job_name": "node", "scrape_interval": "1s"}
        job["static_configs"] = [{"targets": [exporter]}]
        (site.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        options = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb")
        with serving(site, "prometheus", *options) as server:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def ask(query):
                url = f"http://{server}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
                with contextlib.suppress(OSError):  # It is not ready at once.
                    return json.load(direct.open(url))["data"]["result"]

            healthy = wait_for(lambda: ask("trainbench_node_healthy"), "a scrape")
            states = {it["metric"]["node"]: it["value"][1] for it in healthy}
            assert states == {ODD: "1", "fading": "1", "sick": "0"}
            assert ask("trainbench_gate_passed")[0]["value"][1] == "0"
            panels = json.loads((ROOT / "deploy/grafana/health.json").read_text())["panels"]
            queries = [target["expr"] for panel in panels for target in panel["targets"]]
            for node in (".*", json.dumps(re.escape(ODD))[1:-1]):
                assert [text for text in queries if not ask(text.replace("$node", node))] == []
