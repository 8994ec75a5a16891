import numpy as np
import pytest
from scipy import sparse

from jaxsim.simulation.routes import bundle_links
from jaxsim.training import periods
from jaxsim.training.draft import Recipe
from jaxsim.training.runner import Tables, step_times
from jaxsim.training.schedules import in_flight
from jaxsim.training.step import packed_step
from jaxsim.training.structure import structure_of


def pipeline_time(schedule, stages, microbatches, seconds, chunks=1, send=0.0, whole=False):
    """`seconds` are per block, by phase; `send` is the time of a message on a link of its own."""
    simulated = microbatches if whole else periods.simulated(microbatches, stages, chunks)
    recipe = Recipe(
        schedule, stages, chunks, simulated, simulated < microbatches, ("forward", "backward")
    )
    structure, bundles = (
        structure_of(recipe),
        bundle_links(sparse.eye_array(2 * stages + 1, 2 * stages, k=-1, format="csr")),
    )
    packed, slots = packed_step(recipe, structure, bundles, microbatches)
    blocks = stages * chunks
    delay = np.concatenate(
        [np.broadcast_to(seconds.get(role.delay, 0.0), blocks) for role in structure.roles]
    )
    size = np.repeat([send * (role.size == "send") for role in structure.roles], blocks)
    tables = Tables(
        *(np.pad(table, (0, slots - len(table))) for table in (delay, size)),
        np.ones(packed.graph.links),
    )
    return step_times([(packed, tables)])[0]


EVEN = {"forward": 1e-3, "backward": 2e-3}


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(
    ("stages", "microbatches", "expected"),
    [(4, 8, 0.033), (4, 32768, 98.313), (4, 2, 0.015), (1, 1000, 3), (7, 1001, 3.021)],
)
def test_the_bubble_is_p_minus_one_micro_batches(schedule, stages, microbatches, expected):
    assert pipeline_time(schedule, stages, microbatches, EVEN) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("stages", "chunks", "microbatches"), [(4, 2, 4), (4, 3, 8), (2, 5, 6), (3, 2, 3000)]
)
def test_interleaving_divides_the_bubble_by_the_chunks(stages, chunks, microbatches):
    compute = microbatches * chunks * 3e-3
    expected = compute * (1 + (stages - 1) / (chunks * microbatches))
    assert pipeline_time("interleaved", stages, microbatches, EVEN, chunks) == pytest.approx(
        expected, rel=1e-9
    )


@pytest.mark.parametrize("microbatches", [4, 12, 5000])
def test_zero_bubble_leaves_a_third_of_the_bubble(microbatches):
    thirds = dict.fromkeys(("forward", "backward", "weights"), 1e-3)
    assert pipeline_time("zb-h1", 4, microbatches, thirds) == pytest.approx(
        (3 * microbatches + 3) * 1e-3, rel=1e-9
    )


@pytest.mark.parametrize(
    ("schedule", "chunks"), [("1f1b", 1), ("gpipe", 1), ("zb-h1", 1), ("interleaved", 2)]
)
def test_a_long_uneven_pipeline_is_within_a_thousandth_of_its_full_simulation(schedule, chunks):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        stages = int(rng.choice([2, 3, 4, 5]))
        weight = 1 + rng.choice([0.0, 0.02, 0.3]) * rng.random(stages * chunks)
        seconds = {"forward": weight, "backward": 1.3 * weight, "weights": weight}
        job = (
            schedule,
            stages,
            stages * int(rng.integers(140, 400)),
            seconds,
            chunks,
            rng.choice([0.0, 0.05, 0.5, 5.0]),
        )
        assert pipeline_time(*job) == pytest.approx(pipeline_time(*job, whole=True), rel=1e-3)


def test_memory_in_flight_is_read_off_the_schedule():
    def most(schedule, chunks=1):
        return [in_flight(schedule, stage, 4, 16, chunks).sum(axis=1).max() for stage in range(4)]

    assert most("gpipe") == [16] * 4
    assert most("1f1b") == [4, 3, 2, 1]
    assert most("zb-h1") == [4] * 4
    assert (
        most("interleaved", 3)[0] == 3 * 4 + 4 - 1
    )  # Korthikanti et al.: v p (1 + (p - 1) / (p v))
