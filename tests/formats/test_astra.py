import json

import numpy as np
import pytest

import jaxsim
from tests.reference import finish_times

MS = 1_000_000  # cycles
GIB = 2**30
TRANSFORMER = "HYBRID_TRANSFORMER model_parallel_NPU_group: 2"
CHECKPOINTED = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2"
SIMAI = CHECKPOINTED + " ep: {ep} pp: {pp} vpp: {vpp} ga: {ga} all_gpus: {gpus}"
NONE = "NONE 0"
# Round a ring of n at 1 GB/s, an all-reduce of this takes 2(n - 1)/n x 4 ms.
REDUCE = "ALLREDUCE 4000000"


def row(times=(1, 2, 4), forward=NONE, inputs=NONE, weights=NONE, update=0, policy=""):
    passes = zip(times, (forward, inputs, weights), strict=True)
    return f"layer -1 {' '.join(f'{t * MS} {c}' for t, c in passes)} {update * MS} {policy}"


def listing(header, *rows):
    return "\n".join([header, str(len(rows)), *rows, ""])


def grid(wirings, sides, rates, latencies=None):
    latencies = latencies or [0] * len(sides)
    return f"topology: [{wirings}]\nnpus_count: {sides}\nbandwidth: {rates}\nlatency: {latencies}\n"


@pytest.fixture
def ms(write):
    def ms(text, network="star:1GB/s", system=None, **options):
        if "\n" in network:
            network = write(network, "network.yml")
        system = system and write(system, "system.txt")
        workload = jaxsim.read_workload(write(text), network=network, system=system, **options)
        built = jaxsim.read_network(network, hosts=workload.hosts)
        return pytest.approx(1e3 * max(finish_times(workload, built)), rel=1e-9)

    return ms


def test_a_million_cycles_are_a_millisecond_and_the_unit_is_shown(ms, write):
    text = listing("DATA", row((1, 0, 0)))
    assert ms(text) == 1
    assert "a cycle is 1 ns" in jaxsim.read_workload(write(text)).notes[0]


def test_data_parallel_gradients_overlap_compute_and_queue(ms):
    text = listing("DATA", *[row((1, 2, 1), weights=REDUCE, update=1)] * 2)
    # Row 1 reduces from 3 to 9, and row 0, ready at 6, from 9 to 15. Its update takes 1.
    assert ms(text, ranks=4) == 16
    # The next iteration's first row waits for that update.
    assert ms(text, ranks=4, iterations=3) == 48


def test_an_input_gradient_is_sent_beside_the_weight_gradients_compute(ms):
    text = listing("MODEL", *[row(forward=REDUCE, inputs=REDUCE)] * 2)
    assert ms(text, ranks=4) == 2 * (1 + 6) + (2 + max(6, 4)) + (2 + 4)  # row 0 sends no gradient


def test_inference_runs_forward_only(ms):
    assert ms(listing("DISTRIBUTED_INFERENCE", row(forward=REDUCE)), ranks=4, iterations=2) == 14


def test_a_transformers_two_groups_share_the_links(ms):
    text = listing(TRANSFORMER, row((1, 2, 0), forward=REDUCE, inputs=REDUCE, weights=REDUCE))
    assert ms(text, ranks=6) == (1 + 4) + 2 + (4 + 16 / 3)


def test_checkpoints_replay_the_forward_pass_with_its_collectives(ms):
    header = f"{CHECKPOINTED} checkpoints: 2 0 2 checkpoint_initiates: 2 3 1"
    assert ms(listing(header, *[row(forward=REDUCE)] * 4), ranks=2) == (4 + 2) * 5 + 4 * 6


def test_dlrm_exchanges_embeddings_beside_its_bottom_rows(ms):
    exchange = "ALLTOALL 20000000"  # 10 ms between two
    text = listing("HYBRID_DLRM 1", row(forward=exchange, inputs=exchange), row(), row())
    assert ms(text, ranks=2) == (1 + max(10, 1) + 1) + (4 + 2) + max(10, 4 + 2 + 4)
    assert ms(text.replace("20000000", "40000000"), ranks=2) == 22 + 6 + 20


@pytest.mark.parametrize(
    ("policy", "expected"), [("HYBRID_DATA_MODEL", (1, 3)), ("HYBRID_MODEL_DATA", (3, 1))]
)
def test_hybrids_split_by_the_first_dimension(ms, policy, expected):
    network = grid("Ring, Switch", [2, 4], [1000, 500])
    for sends, time in zip(("forward", "weights"), expected, strict=True):
        own = row((0, 0, 0), **{sends: f"ALLREDUCE {GIB}"})
        assert ms(listing(policy, own), network) == time
        assert ms(listing("HYBRID_CUSTOMIZED", own + policy), network) == time


def micro(collective, size=GIB):
    return listing("MICRO", row(weights=f"{collective} {size}"))


@pytest.mark.parametrize("ranks", [3, 6])
def test_equal_collectives_in_a_row_take_equal_times(ms, ranks):
    size = 2**32 + 1
    assert ms(micro("ALLREDUCE", size), ranks=ranks, iterations=10) == 20e-6 * size * (
        1 - 1 / ranks
    )


def test_zero_bytes_and_groups_of_one_take_no_time(ms):
    assert ms(listing("MODEL", row(forward="ALLREDUCE 0")), "star:1GB/s,1ms", ranks=4) == 7
    assert ms(listing("MODEL", row(forward=REDUCE)), ranks=1) == 7


@pytest.mark.parametrize(
    ("collective", "algorithm", "optimisation", "expected"),
    [
        ("ALLREDUCE", "ring_ring", "baseline", 1 + 3),
        ("ALLREDUCE", "ring_ring", "localBWAware", 0.5 + 3 / 2 + 0.5),
        ("ALLREDUCE", "halvingDoubling_halvingDoubling", "localBWAware", 0.5 + 3 / 2 + 0.5),
        ("REDUCESCATTER", "ring_direct", "baseline", 0.5 + 1.5 / 2),
        ("ALLGATHER", "ring", "baseline", 8 * (0.5 + 1.5 / 2)),
        ("ALLTOALL", "direct_direct", "baseline", 0.5 + 1.5),
        ("ALLTOALL", "ring_ring", "baseline", 0.5 + 3),
        ("ALLTOALL", "oneDirect", "baseline", 1.5),  # 6/8 of the buffer crosses the switches
    ],
)
def test_a_system_file_chooses_the_algorithms(ms, collective, algorithm, optimisation, expected):
    kinds = "all-reduce", "all-gather", "reduce-scatter", "all-to-all"
    older = {f"{kind}-implementation": algorithm for kind in kinds}
    newer = {key: value.split("_") for key, value in older.items()}
    chosen = {"collective-optimization": optimisation}
    network = grid("Ring, Switch", [2, 4], [1000, 500])
    lines = "".join(f"{key}: {value}\n" for key, value in (older | chosen).items())
    for system in lines, json.dumps(newer | chosen, indent="\t"):
        assert ms(micro(collective), network, system) == expected


@pytest.mark.parametrize(("wiring", "hops"), [("Ring", 1), ("FullyConnected", 1), ("Switch", 2)])
def test_a_network_file_gives_the_world_and_counts_in_gibibytes(ms, wiring, hops):
    assert ms(micro("ALLREDUCE"), grid(wiring, [4], [500], [1000])) == 3 + 6 * hops * 1e-3


def test_the_older_network_multiplies_its_links(write):
    older = {
        "topologies-per-dim": ["Ring", "FullyConnected", "Switch"],
        "units-count": [3, 3, 2],
        "links-count": [2, 4, 3],
        "link-bandwidth": [100, 10, 1],
        "link-latency": [10, 20, 30],
        "nic-latency": [1, 0, 2],
        "router-latency": [0, 0, 8],
    }
    newer = grid("Ring, FullyConnected, Switch", [3, 3, 2], [200, 20, 3], [12, 20, 36])
    a, b = (jaxsim.read_network(write(text)) for text in (json.dumps(older), newer))
    assert (a.hosts, a.links) == (18, 2 * (18 + 18 + 18))
    np.testing.assert_allclose([a.bandwidth, a.latency], [b.bandwidth, b.latency])


def test_the_same_gather_takes_the_same_time_in_both_dialects(ms):
    astra = listing(TRANSFORMER, row(forward="ALLGATHER 3000000"))
    header = SIMAI.format(ep=1, pp=1, vpp=1, ga=1, gpus=4)
    assert ms(astra, ranks=4) == 7 + 3
    assert ms(listing(header, row(forward="ALLGATHER 6000000"))) == 7 + 3


@pytest.mark.parametrize(("suffix", "members"), [("", 2), ("_EP", 3), ("_DP_EP", 2)])
def test_simai_input_gradients_block_on_the_group_that_they_name(ms, suffix, members):
    header = SIMAI.format(ep=3, pp=1, vpp=1, ga=1, gpus=12)
    text = listing(header, row(inputs=f"ALLREDUCE{suffix} 4000000"))
    assert ms(text) == 7 + 8 * (1 - 1 / members)


def test_an_expert_group_may_span_tensor_ranks(ms):
    header = SIMAI.format(ep=4, pp=1, vpp=1, ga=1, gpus=4)
    assert ms(listing(header, row(forward="ALLTOALL_EP 4000000"))) == 7 + 3


def test_the_pipeline_adds_its_sends_and_a_bubble_that_counts_collectives(ms, write):
    header = SIMAI.format(ep=1, pp=3, vpp=2, ga=4, gpus=6) + " pp_comm: 1000000.0"
    text = listing(header, *[row(forward=REDUCE)] * 4)
    assert ms(text) == 4 * (7 + 4) * (1 + 2 / 8) + 2 * 8
    assert jaxsim.read_workload(write(text)).bytes == pytest.approx(6 * (4 * 4e6 + 2 * 8e6))


@pytest.mark.parametrize("network", ["dumbbell:1GB/s", "rail:1GB/s,domain=4,nvlink=3GB/s"])
def test_one_task_for_all_groups_equals_a_task_for_each(write, network):
    text = listing(TRANSFORMER, row((0, 0, 0), weights=REDUCE))
    folded = jaxsim.read_workload(write(text), ranks=8, network=network)
    builder, built = jaxsim.WorkloadBuilder(), jaxsim.read_network(network, hosts=8)
    for first in 0, 1:
        domain = 4 if "rail" in network else None
        builder.collective("all_reduce", range(first, 8, 2), 4e6, domain=domain)
    assert folded.tasks == 1
    assert folded.bytes == pytest.approx(builder.build().bytes)
    assert finish_times(folded, built) * 2 == pytest.approx(finish_times(builder.build(), built))


PLAIN = listing(TRANSFORMER, row(forward=REDUCE), row())


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("\n2\n", "\n5\n", {}, ":2: the header counts 5 rows, but the file has 2"),
        ("\n2\n", "\n1\n", {}, ":2: the header counts 1 rows, but the file has 2"),
        ("\n2\n", "\n0\n", {}, ":2: the number of rows is '0'"),
        ("\n2\n", "\n99999999\n", {}, ":2: .*limit"),
        (PLAIN, "DATA\n", {}, "has no rows"),
        (PLAIN, PLAIN[:-12], {}, ":4: the row has 9 fields"),
        ("ALLREDUCE", "ALLREDUSE", {}, ":3: unknown collective 'ALLREDUSE'.\n.*ALLREDUCE"),
        ("HYBRID_TRANSFORMER", "PIPELINE", {}, ":1: .*is not a parallelism policy"),
        (REDUCE, "ALLREDUCE -4", {}, ":3: a size is '-4'"),
        (REDUCE, "ALLREDUCE 4.000", {}, ":3: the point .* decimals or thousands"),
        (TRANSFORMER, "DATA", {}, "how many ranks.*\n.*--ranks"),
        (TRANSFORMER, "MICRO", {"ranks": 2}, "no row computes or sends"),
        (TRANSFORMER, "HYBRID_DLRM 1", {}, ":1: the last bottom row"),
        (TRANSFORMER, f"{CHECKPOINTED} checkpoints: 1 2", {}, ":1: checkpoints names row 2"),
        (TRANSFORMER, f"{CHECKPOINTED} checkpoint_initiates: 1 1", {}, "no checkpoint"),
        (TRANSFORMER, f"{TRANSFORMER} ep: 3", {"ranks": 8}, "ep 3 does not divide the 8"),
        ("", "", {"ranks": 7}, ":1: .*2, does not divide the world of 7"),
        ("", "", {"ranks": 32, "network": "star:1GB/s,hosts=8"}, "32 ranks.*only 8"),
        ("", "", {"iterations": 10**9}, "limit"),
        ("", "", {"seq_len": 8}, "--seq-len does not apply"),
    ],
)
def test_a_faulty_workload_is_named(write, old, new, options, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        jaxsim.read_workload(write(PLAIN.replace(old, new)), **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (grid("Mesh", [4], [1]), ":1: unknown topology 'Mesh'"),
        (grid("Ring, Ring", [4], [1]), ":2: .* has 1 entries, but topology has 2"),
        (grid("Ring", [4], [0]), ":3: a bandwidth is zero"),
        (grid("Ring", [4], [1]) + "latency: [2]", ":5: 'latency' is given twice"),
        (grid("FullyConnected", [100000], [1]), "limit"),
        (grid("Ring, Ring", [10**9, 10**9], [1, 1]), "limit"),
        ("topology: [Ring]\n", "npus_count is missing"),
        ("topology: [Ring\n", "not valid YAML"),
        ("topology: " + "[" * 1000, "nested too deeply|not valid YAML"),
        ("a: &a [x, x]\ntopology: [*a, *a]", ":2: .*neither a value nor a list"),
    ],
    ids=range(10),
)
def test_a_faulty_network_is_named(write, text, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        jaxsim.read_network(write(text))


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ("all-reduce-implementation: spiral", ":1: unknown collective algorithm 'spiral'"),
        ('{"all-reduce-implementation-custom": ["x"]}', "is not supported"),
        ("hello", "not an ASTRA-sim system file"),
    ],
)
def test_a_faulty_system_file_is_named(ms, system, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        ms(PLAIN, system=system)


def test_the_real_files_have_their_published_counts(shared):
    def compute_ns(workload):
        return round(1e9 * workload.delay[np.array(workload.streams) == "compute"].sum())

    gemms = jaxsim.read_workload(shared / "inputs/astra-workload.txt", ranks=256)
    assert (compute_ns(gemms), gemms.transfers) == (1_730_624_424, 26)
    assert jaxsim.read_workload(shared / "inputs/astra-workload.txt", ranks=128).transfers == 14

    resnet = shared / "samples/astra-workload/Resnet50_DataParallel.txt"
    assert jaxsim.read_workload(resnet, ranks=2).size.sum() == 102_011_648

    large = jaxsim.read_workload(shared / "samples/simai-workload/workload_analytical.txt")
    in_rows = (large.pattern >= 0) & (np.array(large.streams) != "pipeline")
    assert (large.hosts, compute_ns(large), in_rows.sum()) == (9216, 4_542_795_477, 3540)
