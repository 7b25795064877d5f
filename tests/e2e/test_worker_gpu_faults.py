"""What CUDA, cuDNN and NCCL really say when they fail, and what the worker makes of it."""

import pytest

from tests.e2e.worker import attempt, lower, lower_text, small, train, train_ranks

pytestmark = pytest.mark.worker_only

NO_ENGINE = "FIND was unable to find an engine to execute this computation"
IN_CAPTURE = (
    'captures_underway.empty() INTERNAL ASSERT FAILED at "CUDACachingAllocator.cpp":3085, please '
    "report a bug to PyTorch."
)
NO_MEMORY = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.18 GiB"
)
BAD_GRID = "CUDA error: invalid configuration argument"
EXCLUSIVE = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
NCCL_SYSTEM = (
    "NCCL error in: NCCLUtils.cpp:93, unhandled system error (run with NCCL_DEBUG=INFO for "
    "details), NCCL version 2.28.9\nncclSystemError: System call (e.g. socket, malloc) or external "
    "library call failed or device error. \nLast error:\n"
)
NCCL_REMOTE = (
    "NCCL error: remote process exited or there was a network error, NCCL version 2.28.9\n"
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting "
    "prematurely.\nLast error:\nsocketProgress: Connection closed by remote peer node2<43210>"
)
HIDDEN = {"operator": "aten::convolution", "out_of_memory": True}


def faulty(**fault):
    return {"device": "rehearsal", "rehearsal": {"fault": fault}, "steps": 1}


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        ({"message": NO_MEMORY}, "out_of_memory", "--no-graph"),
        (HIDDEN | {"message": NO_ENGINE}, "out_of_memory", "the GPU's memory ran out"),
        (HIDDEN | {"message": IN_CAPTURE, "in_capture": True}, "out_of_memory", "--batch max"),
        ({"message": NO_ENGINE}, "engine_error", "unable to find an engine"),
        ({"message": BAD_GRID}, "engine_error", "kernels can index"),
        ({"message": EXCLUSIVE}, "gpu_busy", "exclusive mode"),
    ],
)
def test_a_failed_operator(tmp_path, fault, reason, words):
    fault = {"operator": "aten::convolution_backward"} | fault
    (rank,) = attempt(tmp_path, small("cnn-mnist"), batch=4, **faulty(**fault))
    assert rank.failure["reason"] == reason
    assert words in rank.failure["detail"]
    assert rank.failure["on_device"] == ("the GPU's memory" in rank.failure["detail"])


@pytest.mark.parametrize(
    ("message", "reason", "words"),
    [
        (
            NCCL_SYSTEM + "Call to ibv_reg_mr failed with error Cannot allocate memory",
            "nccl_error",
            "ulimit -l",
        ),
        (
            NCCL_SYSTEM + "socketStartConnect: Connect to node2 failed : Connection refused",
            "peer_lost",
            "that rank's",
        ),
        (NCCL_REMOTE, "peer_lost", "that rank's"),
    ],
    ids=["locked memory", "refused", "remote"],
)
def test_nccls_own_faults_are_not_blamed_on_a_peer(tmp_path, message, reason, words):
    fault = faulty(operator="c10d::allreduce_", message=message)
    failure = attempt(tmp_path, small("fnn"), backend="gloo", **fault)[0].failure
    assert (failure["reason"], failure["echo"]) == (reason, reason == "peer_lost")
    assert words in failure["detail"]


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        (HIDDEN | {"message": NO_ENGINE}, None),
        (HIDDEN | {"message": IN_CAPTURE, "in_capture": True}, None),
        ({"operator": "aten::convolution", "message": BAD_GRID}, "a batch of 21 fails"),
    ],
    ids=["hidden", "in a capture", "index limit"],
)
def test_the_search_for_the_largest_batch_survives(tmp_path, fault, warning):
    model = small("cnn-mnist") | {"batch": 8}
    rank = train(tmp_path, model, max_batch=True, **faulty(least_rows=21, **fault))
    assert rank.started["global_batch"] == 20
    warnings = [text for text in rank.all("warning") if "--batch max" in text]
    assert [warning in text for text in warnings] == [True] * bool(warning)


def test_a_fault_at_every_batch_is_reported_as_itself(tmp_path):
    fault = faulty(operator="aten::addmm", message="CUDA error: unspecified launch failure")
    (rank,) = attempt(tmp_path, small("fnn") | {"batch": 2}, max_batch=True, **fault)
    assert rank.failure["reason"] == "engine_error"
    assert "launch failure" in rank.failure["detail"]


WIDE = "{input: 16, optimizer: {sgd: 0.01}, batch: 512, layers: [dense: 2048, tanh, dense: 10]}"


def test_the_largest_batch_leaves_a_margin_and_more_for_several_ranks(tmp_path):
    run = {"device": "rehearsal", "rehearsal": {"memory_bytes": 32 << 20}, "steps": 1}
    model = lower_text(WIDE)
    model["data"] |= {"train_samples": 1, "test_samples": 1}
    found = train(tmp_path, model, max_batch=True, **run).started["global_batch"]
    assert train(tmp_path, model, batch=int(1.04 * found), **run).finished
    assert (
        attempt(tmp_path, model, batch=int(1.1 * found), **run)[0].failure["reason"]
        == "out_of_memory"
    )
    ranks = train_ranks(tmp_path, model, 2, max_batch=True, **run)
    (together,) = {rank.started["global_batch"] for rank in ranks}
    assert 0.9 * found < together / 2 < found


def test_pinned_buffers_count_as_the_hosts_memory(tmp_path):
    # A batch takes 16.8 MB, and each of its four pinned copies twice that.
    run = {"device": "rehearsal", "batch": 4200, "limit": 4200, "steps": 1, "task": "infer"}
    assert train(tmp_path, lower("fnn"), memory_limit=150 << 20, **run).finished
    (rank,) = attempt(tmp_path, lower("fnn"), memory_limit=150 << 20, stream=True, **run)
    assert rank.failure["reason"] == "out_of_memory"
    assert "host memory" in rank.failure["detail"]
