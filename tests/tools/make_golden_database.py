"""Writes tests/golden/results.db.xz, the campaigns on which the golden files are recorded.

The agents are real, and their workers are paced. Every figure changes when the file is made anew,
so do that in a commit that changes no program, and record the golden files in it too.

./tasks build && ./tasks exec python -m tests.tools.make_golden_database
"""

import contextlib
import lzma
import shlex
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.e2e.cluster import own_cluster
from tests.e2e.fleet import Fleet
from tests.e2e.site import Site
from tests.e2e.support import ROOT

GOLDEN = ROOT / "tests/golden"
PHASES = {"phase_input_s": 1, "phase_forward_s": 6, "phase_backward_s": 11, "phase_update_s": 2}
SPEEDS = {"cpu1": 1.0, "gpu1": 1.4, "gpu2": 1.3}

# What depends on this machine's sensors is replaced by readings of a plausible one.
READINGS = """
DELETE FROM stored_telemetry;
DELETE FROM stored_metrics WHERE name IN
  ('other_load', 'neighbour_cpus', 'node_shared', 'data_preparation_s')
  OR value IS NULL AND run > 2;
CREATE TEMP VIEW good AS SELECT id, name, device, number, r.global_batch
  FROM stored_runs AS r JOIN stored_cases USING (case_id) JOIN stored_campaigns USING (campaign_id)
  WHERE r.state = 'succeeded';
INSERT INTO stored_telemetry
  SELECT id, 0, value, value, 'measure', 0.9, 1000000000 + value, 40, 0.8, 2000000000,
         300 + 10 * value, 1275, 60 + value, iif(name = 'hot' AND value > 1, 0x40, 0x4)
  FROM (SELECT id, name FROM good WHERE name IN ('hot', 'scaling') AND device = 'cuda'),
       (SELECT value FROM json_each('[1, 2, 3]'));
UPDATE stored_runs SET cpu_util = 0.9, cpu_energy_j = 40 * train_s,
  gpu_util = (SELECT 0.8 FROM good WHERE good.id = stored_runs.id AND device = 'cuda'),
  gpu_energy_j = (SELECT 300 * train_s FROM good WHERE good.id = stored_runs.id AND device = 'cuda')
  WHERE id IN (SELECT id FROM good WHERE name IN ('scaling', 'devices'));
INSERT INTO stored_metrics
  SELECT id, 0, 'other_load', 0.3, 'fraction', NULL FROM good WHERE name = 'drift' AND number = 1
  UNION SELECT id, 0, 'node_shared', 1, NULL, NULL FROM good WHERE name = 'drift' AND number = 1;
UPDATE stored_agents SET state = 'left', hello = json_remove(json_set(hello,
  '$.node.host', node, '$.node.boot_id', '1', '$.node.kernel', 'Linux'), '$.node.networks');
UPDATE stored_runs SET store_host = NULL;
"""


def measure_in_lab(site: Site) -> None:
    fleet = Fleet(site)
    fleet.add("cpu1", options=("--tag", "old", "--allow-scripts", site.folder))
    for name in ("gpu1", "gpu2"):
        fleet.add(name, nvml="gpus=2")

    def run(name: str, words: str, factor: float = 1, /, **plan: Any) -> None:
        metrics = PHASES | {"traffic_per_step": 2e6} | plan.pop("metrics", {})
        for agent, speed in SPEEDS.items():
            own = {"speed": speed * factor, "cuda": "gpu" in agent, "metrics": metrics}
            slow = {"metrics": metrics | {"compute_step_s": 3}} if name == "straggler" else {}
            fleet.pace(agent, **own | plan | (slow if agent == "gpu2" else {}))
        repeat = [] if "--repeat" in words else ["--repeat", "2"]
        done = site.cli("run", "--name", name, *repeat, *shlex.split(words), status=None)
        assert done.returncode < 2, done.stderr

    cpu, gpu = "--on node=cpu1 --threads 1", "--on node=gpu1 --device cuda"
    run("devices", "fnn --tuning stock,tuned", says=["a line of the log"])
    run("ceilings", "matmul memory transfer --threads 1 --precision fp32,tf32 --repeat 1", 5)
    run("precisions", f"cnn-mnist {gpu} --precision fp32,bf16", metrics={"cudnn_share": 0.7})
    run("sweep", f"paradnn-fc {cpu} --set nodes=32,1024 --set layers=2,8 --batch 4,64")
    run("crossover", "gan --on node=gpu1 --batch 16,256 --threads 1,2")
    shape = "--device cuda --nodes 1,2 --ranks-per-node 1,2"
    exchange = {"exposed_communication": 0.3, "compute_step_s": 1}
    run("scaling", f"rnn {shape} --global-batch 256", metrics=exchange)
    run("weak", f"rnn {gpu} --ranks-per-node 1,all --batch 32 --no-graph --seed 7 --steps 50")
    run("straggler", "lstm --device cuda --nodes 2 --on node=gpu1+gpu2", metrics=exchange)
    run("collectives", "allreduce allgather --device cuda --nodes 2 --set max_bytes=16K")
    run("hot", f"resnet18 {gpu} --set image=32")
    run("launch", f"gru {gpu} --tuning stock,tuned", metrics={"host_step_s": 0.01})
    run("memory", f"autoencoder {gpu}", metrics={"traffic_per_step": 4e9})
    graph = {"optimisations": ["CUDA graph", "fused optimiser"], "environment": {"cudnn": "9.1"}}
    run("graph", f"fnn {gpu}", started=graph, metrics={"phase_input_s": 30})
    run("batching", f"fnn {cpu} --tuning stock", metrics={"phase_input_s": 30})
    run("waiting", f"cnn-cifar {cpu}", window={"input_wait_s": 0.05})
    learning = {"test_accuracy": 0.9, "train_loss": 0.2, "test_loss": 0.3, "test_s": 0.1}
    learns = {"accuracies": [0.7, 0.85, 0.9], "finished": learning}
    run("epochs", f"cnn-mnist {cpu} --epochs 3 --limit 500 --tuning stock,tuned", **learns)
    run("accuracy", f"cnn-mnist {cpu} --until-accuracy 88% --batch 32,64", **learns)
    short = {"outcome": "accuracy_not_reached", "outcome_detail": "it reached 90 %"}
    run("unreached", f"cnn-mnist {cpu} --until-accuracy 99%", finished=learning | short)
    run("infer", f"fnn {cpu} --task train,infer", metrics={"latency_p50": 0.002})
    run("engines", f"fnn {cpu} --engine libtorch,native")
    run("drift", f"fnn {cpu} --tuning stock,tuned --repeat 5", 8, drift=0.03)
    run("auto", f"fnn {cpu} --tuning stock,tuned --repeat auto", noise=0.002)
    run("broken", f"fnn gan {cpu}", fail="gan")
    too_large = {"reason": "out_of_memory", "detail": "it does not fit; lower --batch"}
    run("too-large", f"fnn vgg16 {gpu} --batch max", fail="vgg16", failure=too_large)
    run("no-agent", "fnn --on gpu=A100,tag=old --device cpu")
    run("before", "fnn gan --on each --device cpu --repeat 3")
    run("after", "--like before --repeat 3", version="LibTorch 2.11.0")
    run("slower", "--like before --repeat 3", 0.8, fail="gan")
    run("own-model", f"model.yaml {cpu} --set width=8,16")
    run("script", f"train.py {cpu} --steps 5 --batch 4,8 --set lr=0.1 -- {{batch}} --lr={{lr}}")
    run("singh", "singh --quick --on node=gpu1")
    run("multicore", "multicore --quick --on node=gpu1 --repeat 1")
    site.submit("fnn", "--on", "tag=new", "--wait", "--name", "cancelled")
    site.cli("cancel")


def measure_on_cluster(folder: Path, file: Path) -> None:
    with own_cluster(folder) as site:
        site.pace(metrics=PHASES | {"traffic_per_step": 2e6})
        options = ("--slurm", "cpu", "--nodes", "1,2", "--repeat", "2", "--name", "slurm")
        site.cli("run", "cnn-mnist", *options)
        site.cli("export", file)


def make_anonymous(db: sqlite3.Connection, folder: Path) -> None:
    """Replaces this machine's names, and gives the campaigns ids that commands can spell."""
    names = {str(folder): "/lab", sys.prefix: "/env"}
    ids = db.execute("SELECT campaign_id FROM stored_campaigns ORDER BY rowid").fetchall()
    names |= {old: f"a{number:02}0000000ff" for number, (old,) in enumerate(ids, 1)}
    columns = """SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
                 WHERE t.type = 'table' AND c.type = 'TEXT'"""
    for table, column in db.execute(columns).fetchall():
        db.executemany(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", names.items())


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("model.yaml", "train.py"):
            (folder / file).write_text((GOLDEN / "inputs" / file).read_text())
        (folder / "cluster").mkdir()
        measure_on_cluster(folder / "cluster", folder / "cluster.db")
        site = Site(folder)
        try:
            measure_in_lab(site)
            site.cli("import", "cluster.db")
            site.cli("export", "copy.db")
        finally:
            site.close()
        with contextlib.closing(sqlite3.connect(folder / "copy.db", autocommit=True)) as db:
            db.executescript(READINGS)
            make_anonymous(db, folder)
            db.execute("VACUUM")
        (GOLDEN / "results.db.xz").write_bytes(lzma.compress((folder / "copy.db").read_bytes()))


if __name__ == "__main__":
    main()
