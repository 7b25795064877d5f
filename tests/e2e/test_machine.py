"""A run is described by the cores and the memory that it really had, and by its neighbours."""

import json
import os
import subprocess
import sys

import pytest

from tests.e2e.cgroups import cgroup
from tests.e2e.scripts import write
from tests.e2e.site import ONCE

TINY = ("fnn", "--engine", "native", "--device", "cpu", "--steps", "2", "--batch", "2")
TINY += ("--repeat", "1")


@pytest.fixture
def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    return cpus


@pytest.fixture
def one_core(site, two_cpus):
    """Two real CPUs pass for the hardware threads of one core."""
    site.env["HWLOC_SYNTHETIC"] = "core:1 pu:2(indexes={},{})".format(*two_cpus)
    site.prefix = ("taskset", "--cpu-list", "{},{}".format(*two_cpus))
    return two_cpus


def test_all_means_cores_unless_hardware_threads_are_asked_for(site, one_core):
    cores, threads = site.rows("run", *TINY, "--smt", "off,on")
    assert [(row["threads"], row["smt"]) for row in (cores, threads)] == [(1, 0), (2, 1)]
    assert cores["hardware"].endswith(", 1 core (2 hardware threads)")
    cpus = [row["cpus"] for row in site.sql("SELECT cpus FROM ranks ORDER BY run_id")]
    assert cpus == [str(one_core[0]), "{},{}".format(*one_core)]
    assert site.sql("SELECT cores, hardware_threads FROM nodes") == [
        {"cores": 1, "hardware_threads": 2}
    ]
    line = next(line for line in site.cli("compare").stdout.splitlines() if line.startswith("c2"))
    assert "hardware threads" in line
    (crowded,) = site.rows("run", *TINY, "--threads", "2")
    assert "2 threads share 1 core," in crowded["warnings"]
    assert "give off, on" in site.cli("run", *TINY, "--smt", "2", status=2).stderr


def test_a_script_gets_whole_cores_and_a_thread_for_each(site, one_core):
    write(
        site,
        "print(sorted(os.sched_getaffinity(0)), os.environ['OMP_NUM_THREADS'])\ntrain(loader())",
    )
    site.cli("run", "train.py", "--steps", "2", "--repeat", "1")
    assert site.sql("SELECT line FROM logs") == [{"line": f"{one_core} 1"}]


def test_a_cpu_quota_bounds_the_threads_and_is_another_hardware_kind(site):
    with cgroup("cpu") as group:
        group.limit(0.75)
        site.prefix = group.prefix
        (row,) = site.rows("run", *TINY, "--threads", "all,1")
    assert row["threads"] == 1
    assert row["hardware"].endswith(", 1 core (CPU quota 0.75)")


def test_forks_that_share_their_pages_need_them_once(site):
    body = """
import multiprocessing
data = b"x" * 300_000_000
for _ in range(8):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,), daemon=True).start()
train(loader())
"""
    (row,) = site.rows("run", write(site, body), *ONCE, "--seconds", "1.5")
    assert 300e6 < row["peak_ram_bytes"] < 400e6


def test_ranks_that_map_one_file_need_it_once(site):
    (site.folder / "data").write_bytes(bytes(200_000_000))
    # A page that only one rank has mapped so far is all its own, so they map in step.
    body = """
import glob, mmap
file, size, parts = os.open("data", os.O_RDONLY), 152 * 65536, []
flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
for part in range(20):
    parts.append(mmap.mmap(file, size, flags, mmap.PROT_READ, offset=part * size))
    open(f"mapped-{part}-{os.getpid()}", "w").close()
    while len(glob.glob(f"mapped-{part}-*")) < 2:
        os.sched_yield()
train(loader())
"""
    (row,) = site.rows("run", write(site, body), *ONCE, "--seconds", "1.5", "--ranks-per-node", "2")
    (site.folder / "data").unlink()
    assert 100e6 < row["peak_ram_bytes"] < 160e6


def test_load_on_another_core_is_stored_and_shown_in_the_ranking(site, two_cpus):
    write(site, "train(loader())")
    site.prefix = ("taskset", "--cpu-list", str(two_cpus[0]))
    spin = ["taskset", "--cpu-list", str(two_cpus[1]), sys.executable, "-c", "while True: pass"]
    with subprocess.Popen(spin) as neighbour:
        try:
            ranking = site.cli("run", "train.py", *ONCE, "--seconds", "1,1.1").stdout
        finally:
            neighbour.kill()
    assert "node shared" in ranking
    for row in site.rows("results"):
        assert row["shared"] == 1 and "other processes put load on" in row["warnings"]
    assert (
        site.sql("SELECT min(value) AS v FROM metrics WHERE name = 'neighbour_cpus'")[0]["v"] > 0.8
    )


def test_variables_that_affect_speed_are_stored_and_secrets_are_not(site):
    kept = {"ATEN_CPU_CAPABILITY": "avx2", "MALLOC_ARENA_MAX": "2", "KMP_BLOCKTIME": "0"}
    secrets = ("HF_TOKEN", "TF_VAR_db", "JAX_API_KEY", "ANYTHING")
    others = dict.fromkeys(secrets, "hunter2") | {"JAX_CACHE": "s3://me:hunter2@store"}
    site.cli("run", *TINY, env=kept | others)
    (rank,) = site.sql("SELECT environment FROM ranks")
    assert kept.items() <= json.loads(rank["environment"]).items()
    site.cli("export", "copy.db")
    assert b"hunter2" not in (site.folder / "copy.db").read_bytes()
