"""The rule of warm-up and length: on a virtual clock, in both languages, and with real scripts."""

import itertools
import math
import random
import subprocess

import pytest

from tests.e2e.scripts import write
from tests.e2e.site import ONCE
from tests.e2e.support import BUILD
from tests.e2e.virtual import DEFAULT, Run, Scenario, loader

# isort: split
from trainbench._timing.steady import Block, Judge, Verdict, WarmUp
from trainbench._timing.window import without_waiting


def paced(step_s, first=(), steps=None):
    return lambda _: itertools.chain(first, itertools.islice(itertools.repeat(step_s), steps))


def fetching_first(accumulation, step_s):
    return lambda _: itertools.cycle([2e-6] * (accumulation - 1) + [accumulation * step_s])


def on_a_busy_machine(seed, step_s):
    """It has noise, delays by the scheduler, and slow spells of seconds."""

    def steps(run):
        draw, until, slowness = random.Random(seed), 0, 1
        while True:
            if run.now >= until:
                slowness = draw.uniform(1.1, 3) if slowness == 1 else 1
                until = run.now + draw.uniform(0.5, 4) * (2 if slowness == 1 else 1)
            delay_s = draw.expovariate(100) if draw.random() < 0.1 else 0
            yield step_s * slowness * draw.gauss(1, 0.1) + delay_s

    return steps


def phases(run):
    return run.events.all("phase")


def test_seeded_scripts_are_within_3_percent_and_none_is_beyond_10():
    errors = []
    for seed in range(400):
        run = Run(scenario := Scenario(seed))
        assert run.ranked, seed
        errors.append(abs(scenario.step_s / run.step_s - 1))
    assert sum(error <= 0.03 for error in errors) >= 0.95 * len(errors)
    assert max(errors) <= 0.1


def test_steady_steps_take_little_over_five_seconds():
    run = Run(paced(0.01))
    assert 5 < run.now < 5.4 and phases(run) == ["warmup", "measure", "report"]
    assert run.result["tokens"] == 3 * run.result["steps"]
    assert run.events.progress == round(run.now / 0.01)


@pytest.mark.parametrize("length", [DEFAULT, {"seconds": 0.3}, {"steps": 5}], ids=str)
@pytest.mark.parametrize("first", [[0.5, 2.1, 3.1], [3] * 5, [0.2] * 5 + [9]], ids=str)
def test_slow_first_steps_are_start_up(first, length):
    run = Run(paced(0.2, first), length)
    (startup,) = run.events.all("metric")
    assert startup["value"] == pytest.approx(0.5 + sum(first) - 0.2 * len(first))
    assert run.step_s == pytest.approx(0.2)
    assert run.result["warmup_s"] + run.result["train_s"] == pytest.approx(run.now)


@pytest.mark.parametrize("length", [DEFAULT, {"seconds": 0.3}, {"steps": 5}], ids=str)
@pytest.mark.parametrize("accumulation", [2, 3, 8, 16, 64])
@pytest.mark.parametrize("step_s", [0.001, 0.25])
def test_batches_that_are_fetched_first_make_a_cycle(accumulation, step_s, length):
    run = Run(fetching_first(accumulation, step_s), length)
    assert run.step_s == pytest.approx(step_s, rel=0.003)
    assert run.result["steps"] % accumulation == 0
    assert run.now <= max(8.1 * accumulation * step_s, 7, 75 * step_s)
    if "steps" in length:
        (started,) = run.events.all("started")
        whole = math.ceil(5 / accumulation) * accumulation
        assert run.result["steps"] == started["planned_steps"] == whole


@pytest.mark.parametrize("hinted", [True, False])
@pytest.mark.parametrize(
    ("workers", "batch_s", "step_s"),
    [(4, 1, 0.1), (8, 2, 0.15), (8, 5, 0.3), (16, 8, 0.15), (16, 10, 0.4), (32, 12, 0.2)],
)
def test_a_loader_that_delivers_in_bursts(workers, batch_s, step_s, hinted):
    def steps(run):
        if hinted:
            run.timer.expect(cycle=workers, store=2 * workers)
        return loader(run, workers, batch_s, step_s)

    assert Run(steps).step_s == pytest.approx(batch_s / workers, rel=0.01)


def test_warm_up_outlasts_a_store_that_filled_during_a_slow_step():
    def steps(run):
        run.timer.expect(cycle=8, store=16)
        batches = loader(run, 8, 0.8, 0.08)
        yield next(batches) + 30
        yield from batches

    assert Run(steps, {"steps": 8}).step_s == pytest.approx(0.1)


def passes(epoch_steps, restart_s, count=10**9):
    def steps(run):
        run.timer.expect(epoch_steps=epoch_steps, restart_s=restart_s)
        for _ in range(count):
            yield from [0.01 + restart_s] + [0.01] * (epoch_steps - 1)

    return steps


@pytest.mark.parametrize("length", [DEFAULT, {"seconds": 1}], ids=str)
@pytest.mark.parametrize("epoch_steps", [7, 150, 1100])
def test_a_short_pass_with_a_costly_start_is_the_cycle(epoch_steps, length):
    run = Run(passes(epoch_steps, 0.5), length)
    assert run.result["steps"] % epoch_steps == 0
    assert run.step_s == pytest.approx(0.01 + 0.5 / epoch_steps)


def test_the_start_of_a_long_pass_is_not_overweighted():
    def steps(run):
        run.timer.draining = True  # The warm-up thus ends shortly before the second pass.
        for step, seconds in enumerate(passes(1500, 0.3)(run)):
            run.timer.draining = step < 1450
            yield seconds

    run = Run(steps, {"seconds": 1})
    assert run.step_s == pytest.approx(0.01) and phases(run).count("warmup") == 2


def test_a_script_that_ends_early_suffices_after_a_steady_second():
    assert Run(paced(0.01, steps=90)).result is None
    assert Run(paced(0.01, steps=150), {"seconds": 3}).result is None
    assert Run(paced(0.01, [0.02] * 100, steps=100)).result is None
    run = Run(paced(0.01, steps=150))
    assert run.step_s == pytest.approx(0.01) and 100 <= run.result["steps"] < 140
    # Its only pass would have been the cycle.
    assert Run(passes(300, 0.5, count=1)).step_s == pytest.approx(0.01)


@pytest.mark.parametrize("step_s", [0.001, 0.02, 0.5])
def test_a_busy_machine_has_no_cycle_and_is_not_unsteady(step_s):
    for seed in range(30):
        run = Run(on_a_busy_machine(seed, step_s))
        assert run.ranked and run.timer.course.cycle == 1, seed
        for steps in (5, 101):
            run = Run(on_a_busy_machine(seed, step_s), {"steps": steps})
            assert run.ranked and run.result["steps"] == steps, seed


def test_a_short_length_has_a_short_warm_up():
    assert Run(paced(0.002), {"steps": 5}).result["warmup_s"] < 0.15


@pytest.mark.parametrize(("depth", "reads_every"), [(3, 10**9), (10**6, 7)])
def test_queueing_for_a_device_is_no_cycle(depth, reads_every):
    def steps(run):
        for step in itertools.count(1):
            run.busy_until = max(run.busy_until, run.now) + 0.04
            ahead = 0 if step % reads_every == 0 else depth
            yield max(1e-4, run.busy_until - 0.04 * ahead - run.now)

    run = Run(steps, {"steps": 503})
    assert run.result["steps"] == 503 and run.step_s == pytest.approx(0.04)


@pytest.mark.parametrize("length", [DEFAULT, {"seconds": 10}, {"seconds": 60}], ids=str)
@pytest.mark.parametrize(("change", "word"), [(0.01, "falling"), (-0.02, "rising")])
@pytest.mark.parametrize("step_s", [0.005, 0.3])
def test_a_rate_that_keeps_changing_is_unsteady_at_the_bound(step_s, change, word, length):
    def steps(run):
        draw = random.Random(0)
        while True:
            yield step_s * math.exp(change * run.now) * draw.gauss(1, 0.02)

    run = Run(steps, length)
    assert run.result["outcome"] == "unsteady" and word in run.result["outcome_detail"]
    assert 40 <= run.now <= 48 + length["seconds"]


def test_steps_that_get_slower_ever_faster_do_not_outrun_the_bound():
    run = Run(lambda run: (0.01 * 2 ** (run.now / 4) for _ in itertools.count()))
    assert run.result["outcome"] == "unsteady" and run.now < 60


def test_a_script_that_ends_just_after_a_take_was_discarded_still_has_a_result():
    def steps(run):
        while phases(run).count("warmup") < 2:
            yield 0.01 if run.now < 2 else 0.0106
        yield from [0.0106] * 30

    assert Run(steps).step_s == pytest.approx(0.0106)


def test_a_script_that_outlasts_its_length_has_a_result_though_a_take_was_discarded():
    run = Run(paced(0.01, [0.0115] * 100, steps=700), {"steps": 600})
    assert phases(run).count("warmup") > 1 and 600 <= run.result["steps"] < 630


def test_the_steps_before_a_restart_do_not_hold_up_the_warm_up():
    def steps(run):
        run.timer.draining = True  # It keeps the measured part from beginning.
        yield from [0.04] * 63
        run.timer.draining = False
        run.timer.restart_warm_up()
        yield 0.0004  # It is the rest of the step in which the restart came.
        run.timer.expect(epoch_steps=400, restart_s=0.007)
        yield from itertools.repeat(2.56)

    assert Run(steps).now < 45


def test_time_set_apart_and_the_wait_for_it_are_no_training():
    def steps(run):
        for step in itertools.count(1):
            if step % 30 == 0:
                run.now += 2
                run.timer.set_apart(2)
            yield 0.01

    run = Run(steps)
    assert run.step_s == pytest.approx(0.01) and run.timer.course.cycle == 1
    # The second rank waited for the first, the third did not, and the fourth is slow as well.
    assert without_waiting([1, 3, 0.5, 4], [2, 0, 0, 0]) == [1, 1, 0.5, 2]


def decisions(adapts, wanted_s, blocks):
    blocks, warm_up, letters, take_s = iter(blocks), WarmUp(), "", 0
    while not warm_up.done:
        warm_up.add(next(blocks))
        letters += "w"
    judge = Judge(adapts, warm_up.step_s)
    for block in blocks:
        take_s += block.seconds
        verdict = judge.add(block, take_s >= wanted_s)
        letters += verdict.value[0]
        if verdict is Verdict.RETAKE:
            judge.retake()
            take_s = 0
        elif verdict is not Verdict.MORE:
            return letters + (judge.complaint if verdict is Verdict.UNSTEADY else "")
    return letters


def test_the_worker_and_python_decide_alike():
    traces = []
    for seed in range(200):
        draw, now, blocks = random.Random(seed), 0, []
        step_s, noise = math.exp(draw.uniform(-7, 1)), draw.uniform(0.001, 0.1)
        change, start_s = draw.choice([0, 0, 0.01, -0.004, 0.05]), draw.uniform(0, 6)
        for _ in range(300):
            steps = max(1, round(draw.choice([0.02, 0.2, 0.2, 0.2]) / step_s))
            pace = step_s * math.exp(change * min(now, 400)) * (2 if now < start_s else 1)
            stall_s = 3 if draw.random() < 0.005 else 0
            blocks.append(Block(steps, steps * pace * draw.gauss(1, noise) + stall_s))
            now += blocks[-1].seconds
        traces.append((*draw.choice([(1, 3), (1, 3), (0, 0.3), (0, 8)]), blocks))
    text = "".join(
        " ".join(map(repr, [adapts, wanted_s, *itertools.chain(*blocks)])) + "\n"
        for adapts, wanted_s, blocks in traces
    )
    printed = subprocess.check_output([BUILD / "tests" / "steady"], input=text, text=True)
    assert printed.splitlines() == [decisions(*trace) for trace in traces]
    assert all(part in printed for part in ("mr", "me", "kept falling", "kept rising"))


def test_a_real_script_with_slow_first_steps_that_fetches_first(site):
    body = """
import itertools
batches = iter(trainbench.steps(loader()))
for seconds in itertools.chain([0.5, 1.5], itertools.repeat(0.16)):
    list(itertools.islice(batches, 16))
    time.sleep(seconds)
"""
    (row,) = site.rows("run", write(site, body), *ONCE, "--steps", "40")
    assert row["steps"] == 48
    assert row["samples_per_s"] == pytest.approx(400, rel=0.25)
