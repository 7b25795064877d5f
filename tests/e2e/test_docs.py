"""The commands, queries and files that the manual shows, page by page and in their order."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.support import BIN, FASHION_MNIST, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# These need a download, a cluster or a framework, so they are only planned.
NOT_HERE = (
    r"--slurm|--data (?!fashion)|--engine \S*(pytorch|jax|slide)|--shard|\.py\b|run -m "
    r"|run (singh|four-|multi|paradnn$|cpu-)"
)
# These reach out from the machine or need an installation, and have tests of their own. Their
# options must exist.
OUTWARD = (
    r"trainbench(-\w+| slurm| doctor| data| build-worker| acceptance)"
    r"|--connect|--nodelist|check --slurm"
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = (
        shlex.split(line, comments=True) for line in lines if re.match(r"trainbench[ -]", line)
    )
    return [shlex.join(command) for command in words]


def name(page):
    return str(page.relative_to(ROOT))


def assert_options_exist(command):
    program, *words = shlex.split(command)
    path = [word for word in words[:2] if word[0].isalpha()] if program == "trainbench" else []
    usage = subprocess.check_output([BIN / program, *path, "--help"], text=True)
    given = {word.split("=")[0] for word in words if word.startswith("--")}
    assert given <= set(re.findall(r"^ {2,10}(?:-\w, +)?(--[\w-]+)", usage, re.M)), command


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page != TUTORIAL], ids=name
)
def test_its_commands_work(site, page):
    fleet = Fleet(site)
    said = " ".join(commands(page))
    for node in range(4 if "--nodes" in said else 2 if "trainbench check" in said else 1):
        fleet.add(f"n{node}", nvml="gpus=4")
    site.cli("run", "cnn-mnist", "--repeat", "2")
    site.cli("export", "cluster.db")
    for model in blocks(ROOT / "docs" / "your-own-model.md", "yaml")[:1]:
        (site.folder / "my-model.yaml").write_text(model)
    if "trainbench health" in said:
        site.cli("check", *site.low_floor())
    for folder in ("project", "my-model"):
        (site.folder / folder).mkdir()
    (site.folder / "my-model/config.json").write_text('{"model_type": "gpt2", "n_layer": 1}')
    for script in ("train.py", "project/train.py"):
        (site.folder / script).touch()
    for command in commands(page):
        if re.search(OUTWARD, command):
            assert_options_exist(command)
        elif command.startswith("trainbench plan "):  # test_plan.py runs probes.
            _, *rest = shlex.split(re.sub(r"--slurm \S+|--verify", "", command))
            assert "Predicted" in site.cli(*rest, "--dry-run").stdout
        elif re.search(NOT_HERE, command) or ("fashion" in command and not FASHION_MNIST.is_dir()):
            _, verb, *rest = shlex.split(re.sub(r"--(slurm|python) \S+", "", command))
            assert len(site.cli(verb, "--dry-run", *rest).stdout.splitlines()) > 2
        else:
            site.cli(*shlex.split(command)[1:])


def test_the_answers_work_on_real_runs(site):
    """Paced workers report no parts of a step, so only real ones show that a limit is found."""
    ceilings, run, explain, recommend, *_ = (
        shlex.split(re.sub(r"--seconds \S+", "--steps 3 --device cpu", command))[1:]
        for command in commands(ROOT / "docs" / "answers.md")
    )
    site.cli(*ceilings)
    site.cli(*run)
    assert [step["limit"] != "unknown" for step in site.rows(*explain)] == [True, True]
    # Two short runs give too wide an interval for a deadline.
    assert "#SBATCH --time" in site.cli(*recommend[: recommend.index("--deadline")]).stdout


def test_the_ready_queries_find_rows(site):
    Fleet(site).add("a")
    site.cli("run", "fnn")
    page = ROOT / "docs" / "database.md"
    assert [bool(site.sql(query)) for query in blocks(page, "sql")] == [True] * 3
    (program,) = blocks(page, "python")
    assert b"-r3" in subprocess.check_output([sys.executable, "-c", program], cwd=site.home)


def test_the_contract_is_valid(site):
    (contract,) = blocks(ROOT / "docs" / "contracts.md", "yaml")
    (site.folder / "contract.yaml").write_text(contract)
    planned = site.rows("check", "--expect", "contract.yaml", "--dry-run")
    assert {"test": "matmul bf16", "on": "cuda of hardware H100"}.items() <= next(
        row for row in planned if row["clause"] == "at least 600,000 GFLOP/s"
    ).items()
    assert not site.home.exists()


def test_the_campaign_file_is_valid(site):
    (campaign,) = blocks(ROOT / "docs" / "commands.md", "yaml")
    (site.folder / "campaign.yaml").write_text(campaign)
    assert len(site.rows("run", "campaign.yaml", "--dry-run")) == 6


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_its_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_table_of_reasons_has_every_code():
    vocabulary = (ROOT / "common/run/vocabulary.h").read_text()
    codes = set(re.findall(r'"(\w+)"', re.search(r"kReasonNames = {(.*?)}", vocabulary, re.S)[1]))
    for source in (ROOT / "agent/python").rglob("*.py"):
        assert codes >= set(re.findall(r'\bFailure\(\s*"(\w+)"', source.read_text()))
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reasons.md").read_text(), re.M)
    assert rows == ["reason", *sorted(codes)]


def test_the_tutorial_works_on_real_runs(site):
    (script,) = blocks(TUTORIAL, "python")
    (config,) = blocks(TUTORIAL, "json")
    (site.folder / "train.py").write_text(script)
    (site.folder / "my-model").mkdir()
    (site.folder / "my-model/config.json").write_text(config)
    printed = {}
    for command in commands(TUTORIAL):
        # Other load distorts the parts of a step far less with one thread.
        short = command.replace("--seconds 1", "--steps 8 --repeat 1 --threads 1")
        _, verb, *rest = shlex.split(short)
        printed[verb] = site.cli(verb, *rest).stdout
    assert site.sql("SELECT state FROM results") == [{"state": "succeeded"}] * 6
    assert "c2: the limit is input" in printed["explain"]
    (wait,) = re.findall(r"^train\.py:\d+ +item\(\)", TUTORIAL.read_text(), re.M)
    assert wait in printed["explain"]
    assert "3,679,488 parameters" in printed["show"]
    assert "my-model/config.json" in (site.folder / "report.html").read_text()
