import gzip

import pytest

from jaxsim import read_workload
from tests.traces import HEADER, STAR, US, makespan, refusal, table

FOUR = [0, 1, 2, 3]
ROWS = [
    ("allgather_ring_4_4", FOUR, 0, [250, 1000], "torch.float32"),  # sends 3 MB
    ("allreduce_ring_4_1", FOUR, 10_000, [1_000_000], "torch.bfloat16"),  # sends 3 MB
]


def test_without_a_traced_network_the_gaps_are_compute(write):
    path = write(table(*ROWS))
    assert makespan(path) == pytest.approx((3000 + 10_000 + 3000) * US, rel=1e-12)
    assert any("upper bound" in note for note in read_workload(path).notes)


@pytest.mark.parametrize("speed", [0.5, 1, 2])
def test_compute_is_the_gap_less_the_time_on_the_traced_network(write, speed):
    found = makespan(write(table(*ROWS)), f"star:{speed}GB/s", traced_network=STAR)
    assert found == pytest.approx((7000 + 6000 / speed) * US, rel=1e-12)


def test_a_replay_on_the_traced_network_keeps_the_gaps_with_latency_and_shared_links(write):
    rows = [("allreduce_ring_2_1", [1, 3], at, [1000], "int8") for at in (0, 500)]
    network = "dumbbell:1GB/s,2us,left=2"
    # Groups [0, 2] and [1, 3] share the middle link; each of 2 steps crosses 3 links.
    last = 2 * 1000e-9 + 2 * 3 * 2e-6
    found = makespan(write(table(*rows)), network, traced_network=network)
    assert found == pytest.approx(500 * US + last, rel=1e-12)


def test_a_call_that_outlasts_its_gap_is_noted(write):
    workload = read_workload(write(table(*ROWS)), traced_network="star:0.1GB/s")
    assert workload.delay.sum() == 0
    assert any("outlast" in note and "20 ms" in note for note in workload.notes)


def test_absent_groups_mirror_the_traced_ones(write):
    rows = [*ROWS, ("allreduce_ring_2_1", [2, 6], 11_000, 1, "torch.int64")]
    workload = read_workload(write(table(*rows)))
    assert (workload.hosts, workload.trace.ranks) == (7, (2,))
    assert any("does not divide the world of 7" in note for note in workload.notes)
    workload = read_workload(write(table(*rows)), ranks=8)
    assert workload.bytes == 8 * (3e6 + 3e6 + 8)


@pytest.mark.parametrize(
    ("name", "ranks", "elements", "sent"),
    [
        ("allreduce_ring_3_1", [0, 1, 2], 3 * 2**32, 3 * 4 * 2**32),
        ("all_reduce", [0], 100, 0),
        ("reduce_scatter_ring_2_0.5", [0, 1], 100, 100),
        ("reduce_scatter_2_0.5", [0, 1], 100, 100),
        ("alltoall_ring_4_1", FOUR, 100, 300),
        ("broadcast", FOUR, 100, 300),
        ("reduce", FOUR, 100, 300),
        ("gather", FOUR, 100, 300),
        ("scatter", FOUR, 100, 75),
        ("allreduce_tree_2_1", [0, 1], 100, 200),
        ("allgather_ring_4_4", FOUR, 0, 0),
    ],
)
def test_bytes_sent_by_all_members(write, name, ranks, elements, sent):
    path = write(table((name, ranks, 0, [elements], "uint8")))
    assert read_workload(path).bytes == pytest.approx(sent)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\t", ";").replace(";10000;", ";10000,0;"),
        lambda text: "Run 7\n\n" + text.upper().replace("\n", "\n\n"),
        lambda text: text.replace("[", '"[').replace("]", ']"').replace("\t", ","),
        lambda text: "\n".join([HEADER, *reversed(text.splitlines()[1:])]),
    ],
)
def test_tables_as_people_save_them(write, saved):
    workload = read_workload(write(saved(table(*ROWS))))
    assert (workload.bytes, workload.delay.sum()) == (4 * 6e6, pytest.approx(0.01))


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("allreduce_ring", "allshuffle_ring", "unknown collective"),
        ("allreduce_ring", "allreduce_spiral", "unknown algorithm"),
        ("bfloat16", "float7", "unknown dtype"),
        ("allreduce_ring_4", "allreduce_ring_8", "does not agree"),
        ("[1000000]", "[-1]", "not the shape"),
        ("[1000000]", "[" * 50_000, "write a list"),
        ("\t[1000000]\ttorch.bfloat16", "", "cut short"),
        ("10000\t", "soon\t", "rel_start_us"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_is_refused_with_its_line(write, old, new, said):
    error = refusal(write(table(*ROWS).replace(old, new)))
    assert said in str(error)
    assert error.line == 3


def test_a_table_with_no_rows_or_too_few_ranks_is_refused(write):
    assert "no rows" in str(refusal(write(HEADER)))
    assert "has 4 ranks" in str(refusal(write(table(*ROWS)), ranks=2))
    assert "--iterations" in str(refusal(write(table(*ROWS)), iterations=2))


def test_the_real_table(shared):
    workload = read_workload(shared / "inputs/collective-trace.tsv")
    trace = workload.trace
    assert (workload.hosts, trace.ranks, len(trace.calls)) == (8, (2,), 128)
    assert sum(call.input_bytes for call in trace.calls) == 1_303_926_920
    assert (trace.span, trace.start_up) == pytest.approx((5.019252, 4.207417))
