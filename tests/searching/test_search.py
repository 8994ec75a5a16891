import dataclasses

import numpy as np
import pytest

import jaxsim
from jaxsim.searching.search import bounds, peak_memories
from jaxsim.searching.space import enumerate_space
from jaxsim.training.prediction import memory_of
from jaxsim.training.timing import times_of
from tests.jobs import CLUSTER, DENSE, SPARSE, predict, random_job


def test_the_bound_is_never_above_the_simulated_time():
    profile, ratios = jaxsim.Profile(), []
    for seed in range(300):
        case = random_job(
            seed, gpus=(16, 24)[seed % 2], most_microbatches=600 if seed % 10 == 0 else 8
        )
        space = enumerate_space(
            case.model, case.cluster, case.gpus, case.global_batch, case.seq_len, vars(case.layout)
        )
        assert space.job(0) == case
        ratios.append(bounds(space, np.arange(1), profile)[0] / times_of([case], profile)[0])
        assert ratios[-1] <= 1 + 1e-9, case.layout
    assert np.median(ratios) > 0.8


@pytest.mark.parametrize("model", [DENSE, SPARSE], ids=["dense", "sparse"])
def test_columns_and_jobs_describe_the_same_candidates(model):
    space = enumerate_space(model, CLUSTER, 16, 24, 2048, {})
    jobs = [space.job(index) for index in range(0, len(space.placement), 7)]
    assert len(set(jobs)) == len(jobs)
    np.testing.assert_allclose(
        peak_memories(space)[::7][::20], [memory_of(each).peak[0] for each in jobs[::20]]
    )


@pytest.mark.parametrize(
    ("model", "pins"),
    [(DENSE, {"micro_batch": 1}), (SPARSE, {"tp": 1, "recompute": "none", "micro_batch": 2})],
)
def test_pruning_gives_the_exhaustive_result_and_each_entry_equals_predict(model, pins):
    small = dataclasses.replace(CLUSTER, gpu=dataclasses.replace(CLUSTER.gpu, memory_gib=3.5))
    pruned, exhaustive = (
        jaxsim.search(
            model,
            small,
            gpus=8,
            global_batch=8,
            seq_len=1024,
            top=5,
            exhaustive=flag,
            profile=jaxsim.Profile(),
            **pins,
        )
        for flag in (False, True)
    )
    assert pruned.best == exhaustive.best
    assert pruned.simulated < exhaustive.simulated == exhaustive.feasible < exhaustive.candidates
    assert [found.step_time for found in pruned.best] == sorted(
        found.step_time for found in pruned.best
    )
    for found in pruned.best:
        assert found.fits
        assert found.step_time == pytest.approx(predict(found.job).step_time, rel=1e-12)
        assert all(getattr(found.layout, name) == value for name, value in pins.items())


def test_when_nothing_fits_it_says_what_came_closest():
    result = jaxsim.search("llama3-405b", "dgx-h100", gpus=8, global_batch=8, seq_len=1024)
    assert (result.best, result.feasible) == ([], 0)
    assert not result.closest.fits
    assert result.closest.peak_memory > 16 * 405e9 / 8


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"tp": 3}, "does not divide"),
        ({"tq": 2}, "unknown setting"),
        ({"schedule": "x"}, "unknown schedule"),
    ],
)
def test_impossible_pins_are_explained(pins, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        jaxsim.search(DENSE, CLUSTER, gpus=8, global_batch=8, seq_len=1024, **pins)
