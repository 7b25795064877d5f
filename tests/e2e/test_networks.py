"""How agents find the coordinator, and where ranks meet and listen."""

import contextlib
import json
import socket
import sys

import pytest

from tests.e2e.faults.lab import Lab
from tests.e2e.faults.network import ADDRESSES, Network
from tests.e2e.scripts import write
from tests.e2e.site import ONCE, QUICK
from tests.e2e.support import BIN, wait_for

WORKER = BIN / "trainbench-worker"
PAIR = ("--nodes", "2", "--on", "node=a+b")
ALLREDUCE = ("allreduce", "--set", "max_bytes=1K", *ONCE)
# A launcher that holds rank 1 back, and shows its spec.
LATE = """
import json, os, sys, time
if sys.argv[-1].endswith("launch.py"):
    line = sys.stdin.buffer.readline()
    if json.loads(line).get("rank") == 1:
        open("spec.tmp", "wb").write(line)
        os.rename("spec.tmp", "spec.json")
        while os.path.exists("hold"):
            time.sleep(0.02)
    read_end, write_end = os.pipe()
    os.write(write_end, line)
    os.dup2(read_end, 0)
    os.set_inheritable(write_end, True)
os.execvp(sys.argv[1], sys.argv[1:])
"""
# It says where it listens.
DISTRIBUTED = """
import subprocess, torch
torch.distributed.init_process_group("gloo")
listed = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
print(json.dumps([line.split()[3] for line in listed if f"pid={os.getpid()}," in line]))
train(loader())
"""


@pytest.fixture
def network(tmp_path):
    with contextlib.closing(Lab(tmp_path)) as lab:
        yield Network(lab)


def listeners(site):
    lines = [
        row["line"] for row in site.sql("SELECT line FROM logs") if row["line"].startswith('["')
    ]
    return {place.rpartition(":")[0] for line in lines for place in json.loads(line)}


def test_an_agent_joins_though_the_coordinators_name_resolves_nowhere(network):
    lab = network.lab
    nameless = (
        *network.on("head"),
        "unshare",
        "--uts",
        "sh",
        "-c",
        'hostname nowhere.invalid && exec "$@"',
        "sh",
    )
    lab.coordinator(listen="0.0.0.0:0", prefix=nameless)
    assert lab.connection_data()["address"].startswith("nowhere.invalid:")
    network.agent("a")
    assert lab.rows("run", *QUICK)[0]["node"] == "a"


def test_ranks_meet_on_nodes_that_have_only_ipv6(network):
    lab = network.lab
    for number, host in enumerate(ADDRESSES, 1):
        network.ip(host, "addr flush dev eth0", f"addr add fd77::{number}/64 dev eth0 nodad")
    lab.coordinator("--advertise", "fd77::1", listen="[::]:0", prefix=network.on("head"))
    for host in "ab":
        network.agent(
            host, "--allow-scripts", lab.folder, "--python", sys.executable, worker=WORKER
        )
    assert lab.rows("run", *ALLREDUCE, *PAIR)[0]["network"].startswith("eth0")
    lab.cli("run", write(lab, DISTRIBUTED), *ONCE, "--steps", "2", *PAIR)
    assert listeners(lab) == {"[fd77::2]", "[fd77::3]"}


def test_ranks_take_the_fastest_network_that_they_share(network):
    lab = network.lab
    network.ip("a", f"link add name fast0 up type veth peer name fast0 netns {network.name}-b")
    root = lab.folder / "root"
    for name, speed in (("eth0", 1000), ("fast0", 100_000)):
        (root / "sys/class/net" / name).mkdir(parents=True)
        (root / "sys/class/net" / name / "speed").write_text(f"{speed}\n")
    (root / "proc").symlink_to("/proc")
    network.coordinator()
    for number, host in enumerate("ab", 1):
        network.ip(host, f"addr add 10.78.0.{number}/24 dev fast0", "link set fast0 up")
        network.agent(host, worker=WORKER, env={"TRAINBENCH_SYSTEM_ROOT": str(root)})
    with network.dropping(("a", "b"), ("b", "a")):
        assert "network fast0, 100 Gb/s" in lab.cli("run", *ALLREDUCE, *PAIR).stdout


def test_the_ranks_of_one_node_listen_on_loopback_alone(network):
    lab = network.lab
    network.coordinator()
    network.agent(
        "a", "--interface", "eth0", "--allow-scripts", lab.folder, "--python", sys.executable
    )
    (row,) = lab.rows(
        "run", write(lab, DISTRIBUTED), *ONCE, "--steps", "2", "--ranks-per-node", "2"
    )
    assert (row["network"], listeners(lab)) == ("lo", {"127.0.0.1"})


def test_a_stranger_who_knows_the_work_cannot_pose_as_a_rank(site):
    launcher = write(site, LATE, "late.py", prelude="")
    (site.folder / "hold").touch()
    site.coordinator()
    site.agent("a", "--allow-scripts", site.folder, "--launcher", f"{sys.executable} {launcher}")
    script = write(site, "train(loader())")
    run = site.start("trainbench", "run", script, *ONCE, "--steps", "2", "--ranks-per-node", "2")
    wait_for((site.folder / "spec.json").exists, "the second rank")
    spec = json.loads((site.folder / "spec.json").read_text())
    secret = spec["rendezvous"]["secret"]
    with socket.create_connection(("127.0.0.1", spec["rendezvous"]["store_port"]), 60) as stranger:
        stranger.sendall(json.dumps([spec["work_hash"], 1]).encode() + b"\n")
        assert stranger.recv(1) == b""
    (site.folder / "hold").unlink()
    assert run.wait(90) == 0, run.log.read_text()
    site.cli("export", "copy.db")
    assert len(secret) >= 32 and secret.encode() not in (site.folder / "copy.db").read_bytes()


def test_slurms_variables_describe_the_ranks_and_not_the_agents(site):
    agents = {"SLURM_PROCID": "1", "SLURM_LOCALID": "0", "SLURM_NTASKS": "5", "PMI_RANK": "1"}
    agents |= {"SLURMD_NODENAME": "n2", "SLURM_STEP_NODELIST": "n[1-5]"}
    write(site, f"print(*map(os.environ.get, {list(agents)}))\ntrain(loader())")
    site.cli("run", "train.py", *ONCE, "--steps", "2", "--ranks-per-node", "2", env=agents)
    said = [row["line"] for row in site.sql("SELECT line FROM logs ORDER BY rank")]
    assert said == ["0 0 2 None n2 n2", "1 1 2 None n2 n2"]
