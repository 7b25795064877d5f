"""How a script is asked for: as a module, with placeholders, with --batch max and with --trace."""

import gzip
import hashlib
import json
import venv

from tests.e2e.scripts import BRIEF, write

# It tells what it was given.
TELLS = """
print(json.dumps([getattr(__spec__, "name", None), *sys.argv[1:]]))
train(loader())
"""
TRACE = '{"traceEvents": []}'


def told(site, row):
    lines = site.sql(f"SELECT line FROM logs WHERE run_id = '{row['run_id']}' ORDER BY rank")
    return [json.loads(line["line"]) for line in lines]


def specs(site):
    rows = site.read("SELECT spec FROM client_cases ORDER BY campaign_id, case_id")
    return [json.loads(row["spec"]) for row in rows]


def test_a_module_runs_by_its_name_and_can_be_repeated_from_elsewhere(site):
    write(site, "from . import LAYERS\n" + TELLS, "code/project/train.py")
    (site.folder / "code/project/__init__.py").write_text("LAYERS = 2\nopen('imported', 'w')\n")
    code = site.folder / "code"
    command = ("run", "-m", "project.train", *BRIEF, "--set", "data.numWorkers=3")
    arguments = ("--", "data.numWorkers={data.numWorkers}", "run_${seed}")
    site.cli(*command, "--dry-run", *arguments, cwd=code)
    assert not (code / "imported").exists()

    (row,) = json.loads(site.cli(*command, "--format", "json", *arguments, cwd=code).stdout)
    assert (row["workload"], row["seed"]) == ("project.train", None)
    assert json.loads(row["settings"]) == {"data.numWorkers": "3"}
    assert told(site, row) == [["project.train", "data.numWorkers=3", "run_${seed}"]]
    assert f"cd {code} &amp;&amp; trainbench run -m project.train " in report_of(site)

    (again,) = site.rows("run", "--like", row["case_id"], "--set", "data.numWorkers=5")
    assert again["work_hash"] == row["work_hash"]
    assert told(site, again) == [["project.train", "data.numWorkers=5", "run_${seed}"]]


def report_of(site, *campaigns):
    site.cli("report", *campaigns, "--output", "report.html")
    return (site.folder / "report.html").read_text()


def test_packages_and_installed_modules_are_found_as_python_finds_them(site):
    venv.create(site.folder / "env", symlinks=True)
    (packages,) = (site.folder / "env/lib").glob("python*/site-packages")
    files = {
        "tool": write(site, TELLS, "work/tool/__main__.py"),
        "space.inner.train": write(site, TELLS, "work/space/inner/train.py"),
        "installed.train": write(site, TELLS, packages / "installed/train.py"),
        "gan": write(site, TELLS, "work/gan.py"),
    }
    (site.folder / "work/tool/__init__.py").touch()
    cases = [{"module": name} for name in files]
    plan = {"workload": "fnn", "python": "env", "set": {"myKey": 7}, "arguments": ["{myKey}"]}
    (site.folder / "plan.yaml").write_text(json.dumps(plan | {"cases": cases}))
    work = site.folder / "work"
    rows = site.rows("run", "../plan.yaml", *BRIEF, cwd=work)
    assert [row["workload"] for row in rows] == [*list(files)[:3], "-m gan"]
    names = ["tool.__main__", *list(files)[1:]]
    assert [told(site, row) for row in rows] == [[[name, "7"]] for name in names]
    assert [spec["script"]["path"] for spec in specs(site)] == list(map(str, files.values()))
    assert len({row["work_hash"] for row in rows}) == 4

    def refusal(*words):
        return site.cli("run", *words, cwd=work, status=2).stderr

    assert "finds no module installed.train" in refusal("-m", "installed.train")
    assert "__main__.py for space" in refusal("-m", "space")


def test_the_work_is_the_same_unless_samples_are_counted_otherwise(site):
    script = write(site, "train(loader())")
    cases = [{}, {"count_samples": "dim0"}, {"count_samples": 4}]
    (site.folder / "plan.yaml").write_text(json.dumps({"workload": "train.py", "cases": cases}))
    hashes = [row["work_hash"] for row in site.rows("run", "plan.yaml", *BRIEF)]
    content = hashlib.sha256(script.read_bytes()).hexdigest()
    assert hashes[0] == hashlib.sha256(f"script, version 1\n{content}".encode()).hexdigest()
    assert len(set(hashes)) == 3


def test_later_runs_reuse_the_largest_batch(site):
    body = """
batch = int(sys.argv[1])
with open("tried", "a") as tried:
    print(batch, file=tried)
if batch > 4:
    raise MemoryError
train(loader(3 * batch))
"""
    write(site, body)
    options = ("--device", "cpu", "--threads", "1", "--steps", "5", "--batch", "max")
    done = site.cli("run", "train.py", *options, "--repeat", "3", "--", "{batch}")
    tried = (site.folder / "tried").read_text().split()
    assert tried[-3:] == ["4"] * 3 and tried.count("5") == 1, done.stderr
    assert [row["global_batch"] for row in site.rows("results")] == [12] * 3


def test_each_case_gets_a_trace_of_its_own(site):
    body = """
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in trainbench.steps(range(10**9), samples=2):
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
    write(site, body)
    (site.folder / "out").mkdir()
    (site.folder / "out/t-c1.json.gz").write_bytes(gzip.compress(TRACE.encode()))
    options = ("--set", "x=1,2", "--trace", "out/t.json.gz")
    said = site.cli("run", "train.py", *BRIEF, *options, "--", "{x}").stderr
    for case in ("c1", "c2"):
        file = site.folder / f"out/t-{case}.json.gz"
        assert json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
        assert f"trace of {case}, for ui.perfetto.dev: {file}" in said


def test_a_trace_is_no_part_of_the_work_and_is_not_repeated(site):
    write(site, "train(loader())")
    said = site.cli("submit", "train.py", *BRIEF, "--trace", "t.json")
    assert f"the trace goes to {site.folder / 't.json'}" in said.stderr
    (first,) = site.rows("watch")
    for earlier in (first["campaign_id"], first["case_id"]):
        (again,) = site.rows("run", "--like", earlier)
        assert again["work_hash"] == first["work_hash"]
    traces = [spec["script"]["trace"] for spec in specs(site) if "trace" in spec["script"]]
    assert traces == [str(site.folder / "t.json")]
    assert "--trace" not in report_of(site, first["campaign_id"])


def test_a_shared_agent_needs_leave_for_a_modules_directory_and_for_traces(site):
    package = write(site, "train(loader())", "code/project/train.py").parent
    traces, outside = site.folder / "traces", site.folder / "outside"
    for folder in (traces, outside):
        folder.mkdir()
    site.coordinator()
    site.agent("lab", "--allow-scripts", package, "--allow-traces", traces)

    def refusal(*arguments):
        (row,) = site.rows("run", *arguments, *BRIEF, cwd=package.parent, status=1)
        return row["detail"]

    assert f"may not run modules from {package.parent}" in refusal("-m", "project.train")
    assert "--allow-traces" in refusal("project/train.py", "--trace", package / "t.json")
    site.cli("run", "-m", "train", *BRIEF, cwd=package)

    # The agent looks for itself, at the time of the run.
    (traces / "moved").mkdir()
    late = (package / "train.py", *BRIEF, "--on", "node=late", "--wait", "--trace")
    names = ("moved/t.json", "link.json", "config.json", "good.json")
    campaigns = [site.submit(*late, traces / name) for name in names]
    (outside / "t.json").write_text(TRACE)
    (traces / "moved").rmdir()
    (traces / "moved").symlink_to(outside)
    (traces / "link.json").symlink_to(outside / "t.json")
    (traces / "config.json").write_text("{}")
    site.agent("late", "--allow-scripts", package, "--allow-traces", traces)
    details = [site.rows("watch", campaign, status=1)[0]["detail"] for campaign in campaigns[:3]]
    assert "may not save a trace" in details[0]
    assert "is no trace" in details[1] and "is no trace" in details[2]
    assert (outside / "t.json").read_text() == TRACE
    assert (traces / "config.json").read_text() == "{}"
    # This script has no framework that could be profiled.
    assert f"is not at {traces / 'good.json'}" in site.cli("watch", campaigns[3]).stderr
    assert "is no trace" in site.cli("run", *late, traces / "config.json", status=2).stderr
