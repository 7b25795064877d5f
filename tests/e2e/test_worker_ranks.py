"""Several workers together: the same training as one, what it costs, and how it fails."""

import signal
import time

import numpy as np
import pytest

from tests.e2e.worker import (
    SGD,
    WEIGHTS,
    gan_noise,
    launch,
    lower,
    lower_text,
    make_run,
    make_spec,
    prepared_data,
    random_images,
    relative_error,
    run_specs,
    small,
    train,
    train_ranks,
    with_tensors,
)

pytestmark = pytest.mark.worker_only

TOLERANCE = 1e-4
NOISE = gan_noise(10, batch=8)
# The ranks, with their backend and device.
GROUPS = [
    (2, "gloo", "cpu"),
    pytest.param((1, "nccl", "cuda"), marks=pytest.mark.gpu),
    pytest.param((2, "nccl", "cuda"), marks=pytest.mark.gpu),
]


def name(group):
    return "-".join(map(str, group))


@pytest.mark.parametrize("group", GROUPS, ids=name)
def test_ranks_agree_with_one_and_summing_would_not(tmp_path, group):
    world, backend, device = group
    run = {"batch": 64, "limit": 200, "precision": "ieee", "device": device, "record": WEIGHTS}
    one = train(tmp_path, "cnn-cifar", optimizer=SGD, **run)
    ranks = train_ranks(tmp_path, "cnn-cifar", world, backend=backend, optimizer=SGD, **run)
    for rank in ranks:
        assert relative_error(rank.updates(), one.updates()) < TOLERANCE
        assert rank.finished["samples"] * world == one.finished["samples"]
        for score in ("train_loss", "train_accuracy", "test_loss", "test_accuracy"):
            assert rank.finished[score] == pytest.approx(one.finished[score], rel=1e-5)
        assert 0 <= rank.metrics["exposed_communication"]["value"] < 1
        assert rank.metrics["compute_step_s"]["value"] > 0
        assert ("one CUDA graph for each step" in rank.started["optimisations"]) == (
            device == "cuda"
        )
        assert ("nccl" in rank.started["environment"]) == (backend == "nccl")
    assert len({tuple(window["steps"] for window in rank.all("window")) for rank in ranks}) == 1

    # With plain SGD, summing the gradients of two ranks is doubling the learning rate.
    summed = train(tmp_path, "cnn-cifar", optimizer=SGD | {"learning_rate": 0.02}, **run)
    assert relative_error(summed.updates(), one.updates()) > 1000 * TOLERANCE


@pytest.mark.parametrize(
    ("workload", "world", "samples", "options"),
    [
        ("fnn", 3, 18, {"tuning": "stock"}),  # Batches of 8 as 3 + 3 + 2, and of 2 as 1 + 1 + 0.
        ("gan", 2, 17, {"given": {"noise": NOISE}}),
        ("paradnn-rnn", 2, 21, {"stream": True}),  # Samples score unequal numbers of tokens.
    ],
)
def test_unequal_shares_are_disjoint_and_rightly_weighed(
    tmp_path, workload, world, samples, options
):
    run = {"batch": 8, "limit": samples, "optimizer": SGD, "double": True, "epochs": 2}
    run |= {"record": [*WEIGHTS, "inputs"]} | options
    one, ranks = train(tmp_path, workload, **run), train_ranks(tmp_path, workload, world, **run)
    shares = [rank.tensors("inputs") for rank in ranks]
    for step, batch in one.tensors("inputs").items():
        assert np.array_equal(np.concatenate([share[step] for share in shares]), batch)
    assert relative_error(ranks[-1].updates(), one.updates()) < 1e-10
    assert ranks[-1].finished["train_loss"] == pytest.approx(one.finished["train_loss"])
    assert sum(rank.finished["samples"] for rank in ranks) == 2 * samples
    assert [len(rank.all("epoch")) for rank in ranks] == [2] + [0] * (world - 1)


def test_a_slowed_rank_stands_out_by_its_own_compute_time():
    with launch([make_spec(small("fnn"), steps=1)] * 2) as ranks:
        ranks[1].wait_for_phase("warmup")
        while "compute_step_s" not in ranks[1].metrics and ranks[1].process.poll() is None:
            for sent, seconds in [(signal.SIGSTOP, 0.02), (signal.SIGCONT, 0.002)]:
                ranks[1].process.send_signal(sent)
                time.sleep(seconds)  # The fault itself: it runs for a tenth of the time.
        for rank in ranks:
            rank.wait()
    healthy, slowed = (rank.metrics["compute_step_s"]["value"] for rank in ranks)
    assert slowed > 1.5 * healthy


def test_the_largest_batch_is_that_of_the_rank_with_least_memory():
    run = {"max_batch": True, "steps": 1, "task": "infer", "limit": 20_000}
    model = lower("cnn-mnist")
    specs = [make_spec(model, memory_limit=limit << 20, **run) for limit in (4000, 380)]
    (alone,), ranks = run_specs(specs[1:]), run_specs(specs)
    assert {rank.started["global_batch"] for rank in ranks} == {2 * alone.started["global_batch"]}


@pytest.mark.parametrize("what", ["data", "model", "settings"])
def test_ranks_that_differ_fail_before_training_with_both_values(tmp_path, what):
    data = prepared_data(tmp_path, random_images(70), fingerprint="aaaa")
    other, words = {
        "data": (make_spec("rnn", data=data | {"fingerprint": "bbbb"}), ["has aaaa", "has bbbb"]),
        "model": (make_spec("gru", data=data), ["rank 0 has", "rank 1 has"]),
        "settings": (make_spec("rnn", data=data, seed="2"), ["seed 1", "seed 2"]),
    }[what]
    for rank in run_specs([make_spec("rnn", data=data), other]):
        assert rank.failure["reason"] == "mismatch"
        assert all(word in rank.failure["detail"] for word in [f"their {what}", *words])
        assert "warmup" not in rank.all("phase")


def test_ranks_that_end_with_other_weights_fail(tmp_path):
    spec = make_spec(small("fnn"), steps=1)
    odd = with_tensors(spec, tmp_path, given={"weights": {"dense2.bias": np.zeros(10)}})
    for rank in run_specs([spec, odd]):
        assert rank.failure["reason"] == "mismatch"
        assert "final weights" in rank.failure["detail"]


def test_a_nan_on_one_rank_ends_all_and_names_it(tmp_path):
    model = lower_text("{input: 4, optimizer: {sgd: 0.1}, batch: 4, layers: [dense: 10]}")
    inputs = np.ones((16, 4), np.float32)
    inputs[7] = np.nan  # In the second step, and the second half of its batch.
    ranks = run_specs([with_tensors(make_spec(model), tmp_path, given={"inputs": inputs})] * 2)
    failures = [rank.failure for rank in ranks]
    assert [(it["reason"], it["echo"]) for it in failures] == [
        ("diverged", True),
        ("diverged", False),
    ]
    assert failures[0]["detail"] == failures[1]["detail"]
    assert "first on rank 1;" in failures[0]["detail"]


@pytest.mark.parametrize(("victim", "phase"), [(0, "warmup"), (0, "measure"), (1, "measure")])
def test_a_killed_rank_is_only_echoed(victim, phase):
    with launch([make_spec(small("fnn"), seconds=1000)] * 2) as ranks:
        ranks[victim].wait_for_phase(phase)
        # A write to the dead peer raises this only now and then.
        ranks[1 - victim].process.send_signal(signal.SIGPIPE)
        ranks[victim].process.kill()
        failure = ranks[1 - victim].failure
    assert (failure["reason"], failure["echo"]) == ("peer_lost", True), failure


def test_a_frozen_rank_is_a_timeout_with_the_addresses():
    with launch([make_spec(small("fnn"), seconds=1000)] * 2, timeout_s=6) as ranks:
        ranks[1].wait_for_phase("measure")
        ranks[1].process.send_signal(signal.SIGSTOP)
        ranks[0].wait(timeout=60)
    assert (ranks[0].failure["reason"], ranks[0].failure["echo"]) == ("timeout", True)
    assert "rank 1 at 127.0.0.1" in ranks[0].failure["detail"]


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_never_comes_is_a_timeout(absent):
    with launch([make_spec(small("fnn"))] * 2, timeout_s=0.5, absent=[absent]) as (rank,):
        rank.wait(timeout=60)
    assert (rank.failure["reason"], rank.failure["echo"]) == ("timeout", True)
    assert f"127.0.0.1:{rank.spec['rendezvous']['store_port']}" in rank.failure["detail"]


@pytest.mark.parametrize("group", GROUPS, ids=name)
@pytest.mark.parametrize(
    "operation", ["allreduce", "allgather", "reducescatter", "alltoall", "sendrecv"]
)
def test_collectives_sweep_sizes_with_checked_values(operation, group):
    world, backend, device = group
    work = {"operation": operation, "message_bytes": ["8", "1048576"]}
    spec = {"run": make_run(collective=work, steps="5", device=device)}
    for rank in run_specs([spec] * world, backend=backend):
        assert (rank.finished["steps"], rank.finished["samples"]) == (10, 0)
        disguised = (operation, backend) == ("reducescatter", "gloo")
        assert any("results are for an all-reduce" in it for it in rank.all("warning")) == disguised
        for size in (8, 1048576):
            latency, algorithm, bus = (
                rank.metrics[f"{kind}/{size}"]["value"] for kind in ("latency", "algbw", "busbw")
            )
            assert algorithm == pytest.approx(size / latency)
            share = (2 if operation == "allreduce" or disguised else 1) * (world - 1) / world
            assert bus == pytest.approx(algorithm * (1 if operation == "sendrecv" else share))
