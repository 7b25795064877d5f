"""How a user's script is started: as the program that they run themselves."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.e2e.frameworks import python_of
from tests.e2e.scripts import BRIEF, write
from tests.e2e.support import ROOT

TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")

# It notes what a program can tell about how it was started, in itself and in its workers.
INTROSPECT = """
import atexit, multiprocessing, pickle

class Own:
    pass

def echo(value):
    return type(value).__name__, sys.argv[1:]

def note():
    facts["at exit"] = type(pickle.loads(pickle.dumps(Own()))) is Own
    open("facts.json", "w").write(json.dumps(facts))

if __name__ == "__main__":
    facts = {
        "names": [__file__, __package__, __spec__ and __spec__.name],
        "argv": [os.path.abspath(sys.argv[0]), *sys.argv[1:]],
        "path": [sys.path[0], os.path.abspath("extra") in sys.path],
        "main": vars(sys.modules["__main__"]) is globals(),
    }
    # Python's workers do not import a package's __main__.
    for method in () if __file__.endswith("__main__.py") else ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            facts[method] = pool.apply(echo, [Own()])
    atexit.register(note)
    train(loader(batches=10**9 if trainbench._running else 1))
"""


def plain(site, name, body):
    return write(site, body, name, prelude="")


def noted(site, name="facts.json"):
    path = site.folder / name
    facts = json.loads(path.read_text())
    path.unlink()
    return facts


@pytest.mark.parametrize(
    ("target", "file"),
    [("pkg/train.py", "train.py"), ("-m pkg.train", "train.py"), ("-m pkg", "__main__.py")],
)
def test_the_script_sees_what_it_sees_under_python(site, target, file):
    plain(site, "pkg/__init__.py", "")
    write(site, INTROSPECT, f"pkg/{file}")
    environment = site.env | {"PYTHONPATH": f"extra:{ROOT / 'agent/python'}"}
    command = [sys.executable, *target.split(), "a b"]
    subprocess.run(command, cwd=site.folder, env=environment, check=True)
    wanted = noted(site)
    site.cli("run", *target.split(), *BRIEF, "--", "a b", env={"PYTHONPATH": "extra"})
    assert noted(site) == wanted and wanted["at exit"] and wanted["path"][1]


def test_a_file_in_a_package_finds_that_package(site):
    for name in ("src/pkg/__init__.py", "src/pkg/deep/__init__.py"):
        plain(site, name, "")
    plain(site, "src/pkg/settings.py", "BATCH = 8")
    plain(site, "loose/settings.py", "BATCH = 3")
    # As a sibling of a module, this is not to be taken for the standard library's.
    plain(site, "src/pkg/colorsys.py", "raise SystemExit('shadowed')")
    imports = {
        "src/pkg/relative.py": ("import colorsys\nfrom .settings import BATCH", 8),
        "src/pkg/absolute.py": ("from pkg.settings import BATCH", 8),
        "src/pkg/deep/parent.py": ("from ..settings import BATCH", 8),
        "loose/bare.py": ("from .settings import BATCH", 3),
        "loose/named.py": ("from loose.settings import BATCH", 3),
        # These two run under plain python, and must take the same path.
        "src/pkg/either.py": (
            "try:\n    from .settings import BATCH\nexcept ImportError:\n    BATCH = 5",
            5,
        ),
        "loose/optional.py": (
            "try:\n    import loose\n    BATCH = 1\nexcept ImportError:\n    BATCH = 6",
            6,
        ),
    }
    for name, (text, _) in imports.items():
        write(site, f"{text}\ntrain(loader(BATCH))", name)
    rows = site.rows("run", *imports, *BRIEF)
    found = {os.path.basename(row["workload"]): row["global_batch"] for row in rows}
    assert found == {os.path.basename(name): batch for name, (_, batch) in imports.items()}


def test_a_module_that_leads_to_another_file_is_not_run(site):
    plain(site, "pkg/__init__.py", "")
    write(site, "train(loader())", "pkg/train.py")
    site.coordinator()
    campaign = site.submit("-m", "pkg.train", *BRIEF, "--wait")
    plain(site, "pkg/train/__init__.py", "open('imported', 'w')")
    plain(site, "pkg/train/__main__.py", "")
    site.agent("lab", "--allow-scripts", site.folder)
    (row,) = site.rows("watch", campaign, status=1)
    assert "pkg/train/__main__.py, but" in row["detail"]
    assert not (site.folder / "imported").exists()


def test_placeholders_have_dots_and_leave_interpolations_alone(site):
    write(
        site, "json.dump(sys.argv[1:], open(f'rank{os.environ[\"RANK\"]}', 'w'))\ntrain(loader())"
    )
    words = (
        "{data.numWorkers}",
        "{warm-up}",
        "run_${seed}",
        "{nodes} {ranks_per_node} {local_rank}",
    )
    options = ("--set", "data.numWorkers=4", "--set", "warm-up=x", "--ranks-per-node", "2")
    site.cli("run", "train.py", *BRIEF, *options, "--", *words)
    assert noted(site, "rank1") == ["4", "x", "run_${seed}", "1 2 1"]
    site.cli("run", "train.py", *BRIEF, "--set", "nodes=64", "--", "{nodes}")
    assert noted(site, "rank0") == ["64"]


def test_one_process_gets_torchruns_variables_only_if_it_fails_without(site):
    lookups = {
        "plain": ("", False),
        "get": ("assert int(os.environ.get('RANK', -1)) == -1", False),
        "in": ("assert 'RANK' not in os.environ and os.getenv('WORLD_SIZE') is None", False),
        "caught": ("try:\n    os.environ['RANK']\nexcept KeyError:\n    pass", False),
        "subscript": ("assert os.environ['LOCAL_RANK'] == '0'", True),
        "converted": ("assert int(os.getenv('WORLD_SIZE')) == 1", True),
        "asserted": ("assert 'LOCAL_RANK' in os.environ", True),
        "required": ("if 'RANK' not in os.environ:\n    sys.exit('use torchrun')", True),
    }
    for name, (text, _) in lookups.items():
        note = f"json.dump(dict(os.environ), open('{name}.json', 'w'))"
        write(site, f"{text}\n{note}\ntrain(loader())", f"{name}.py")
    inherited = dict.fromkeys((*TORCHRUN, "PMI_SIZE", "SLURM_PROCID", "SLURM_NTASKS"), "7")
    site.cli("run", *(f"{name}.py" for name in lookups), *BRIEF, env=inherited)
    for name, (_, needs) in lookups.items():
        seen = noted(site, f"{name}.json")
        assert [it for it in TORCHRUN if it in seen] == list(TORCHRUN) * needs, name
        assert "PMI_SIZE" not in seen and (seen["SLURM_PROCID"], seen["SLURM_NTASKS"]) == ("0", "1")


def test_a_script_that_makes_a_process_group_runs_with_one_rank(site):
    body = """
import torch.distributed as dist
assert "RANK" not in os.environ
dist.init_process_group("gloo")
train(loader(dist.get_world_size() + int(os.environ.get("LOCAL_RANK", 9))))
"""
    write(site, body)
    assert [row["global_batch"] for row in site.rows("run", "train.py", *BRIEF)] == [1]


def test_ranks_that_a_script_starts_itself_are_refused(site):
    body = """
import torch, torch.multiprocessing as mp

def meet(rank):
    torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/s", rank=rank, world_size=2)
    time.sleep(10**4)

def update(rank):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    while True:
        optimizer.step()

if __name__ == "__main__":
"""
    starts = {
        "spawn": "mp.spawn(meet, nprocs=1)",
        "fork": "mp.start_processes(update, nprocs=2, start_method='fork')",
        "parent": "meet(0)",
    }
    scripts = [write(site, f"{body}    {start}", f"{name}.py") for name, start in starts.items()]
    for row in site.rows("run", *scripts, *BRIEF, status=1):
        assert row["state"] == "failed" and "--ranks-per-node" in row["detail"], row["detail"]


def test_lightning_and_accelerate_see_the_ranks_that_the_run_has(site):
    body = """
import accelerate, lightning

if "RANK" not in os.environ:
    assert accelerate.PartialState(cpu=True).distributed_type == "NO"
    assert type(lightning.Trainer(logger=False).strategy).__name__ == "SingleDeviceStrategy"
lightning.Trainer(devices=2, logger=False).fit(lightning.LightningModule())
"""
    write(site, body)
    (row,) = site.rows("run", "train.py", *BRIEF, "--python", python_of("lightning"), status=1)
    assert row["reason"] == "mismatch", row["detail"]
    assert "devices=2" in row["detail"] and "--ranks-per-node 2" in row["detail"]


def test_hydra_finds_its_configuration_and_its_errors_are_shown(site):
    body = """
import hydra
from .settings import FACTOR

@hydra.main(config_path="../conf", config_name="base", version_base=None)
def main(config):
    assert config.tag == "run_3" and config.data.batch < 9, "too large for this test"
    train(loader(FACTOR * config.data.batch))

main()
"""
    write(site, body, "project/train.py")
    plain(site, "project/__init__.py", "")
    plain(site, "project/settings.py", "FACTOR = 2")
    plain(site, "conf/base.yaml", "{seed: 3, tag: none, data: {batch: 1}}")
    options = (*BRIEF, "--python", python_of("hydra"), "--set", "data.batch=4,9")
    words = ("data.batch={data.batch}", "tag=run_${seed}")
    site.cli("run", "-m", "project.train", *options, "--", *words, status=1)
    good, bad = site.rows("results")
    assert good["global_batch"] == 8
    assert bad["reason"] == "script_exited" and "too large for this test" in bad["detail"]


def test_the_work_covers_the_users_own_modules(site):
    body = """
import importlib, tempfile
import model, installed
from shared import (  # It lies outside the script's folder.
    layers as own_layers,
)
importlib.import_module("plug" + "in")
if os.environ.get("ON_A_GPU"):
    import kernels
folder = tempfile.TemporaryDirectory()
sys.path.append(folder.name)
open(f"{folder.name}/generated.py", "w").write(f"NOW = {time.time()}")
import generated
train(loader())
"""
    write(site, body, "code/train.py")
    own = ("code/model.py", "code/kernels.py", "code/plugin.py", "lib/shared/layers.py")
    for name in (*own, "code/unused.py", "env/site-packages/installed.py"):
        plain(site, name, "")
    path = f"{site.folder}/lib:{site.folder}/env/site-packages"

    def work(script="code/train.py", **variables):
        (row,) = site.rows("run", script, *BRIEF, env={"PYTHONPATH": path, **variables})
        return row["work_hash"]

    first = work()
    shutil.copytree(site.folder / "code", site.folder / "moved")
    plain(site, "moved/unused.py", "CHANGED = 1")
    plain(site, "env/site-packages/installed.py", "CHANGED = 1")
    assert work("moved/train.py", ON_A_GPU="1") == first
    hashes = {first}
    for name in own[1:]:
        plain(site, name, "CHANGED = 1")
        hashes.add(work())
    assert len(hashes) == len(own)


def test_a_line_that_a_c_library_prints_arrives_without_a_flush(site):
    write(site, 'import ctypes; ctypes.CDLL(None).puts(b"said in C"); os._exit(3)')
    site.cli("run", "train.py", *BRIEF, status=1)
    assert site.sql("SELECT 1 FROM logs WHERE line = 'said in C'")
