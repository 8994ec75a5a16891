import itertools

import numpy as np
import pytest

import jaxsim
from tests.reference import finish_times

HEADER = "Hidden_size: 100\nFFN_hidden_size: 400\nSequence_length: 50\n"
ATTN, MLP, OUTPUT = 4 * 100**2, 2 * 100 * 400 + 400 + 100, 50 * 100
MODEL = jaxsim.Model(layers=1, hidden=100, heads=1, ffn_hidden=400, vocab=10)


def graph(replicas=1, microbatches=1, layers=1, ranks=1, passes=(1, 2), fields=""):
    places = itertools.product(passes, *map(range, (replicas, microbatches, layers, ranks)))
    lines = []
    for index, (step, *place) in enumerate(places):
        direction = "BKWD" if step % 2 else "FWD"
        lines.append(f"{direction} Transformer Layer {index} (... = {(step, direction, *place)}):")
        lines += [
            f"{block} Layer {2 * index + at}: {fields}DP_src = [], DP_dst = [], DP_Type = None"
            for at, block in enumerate(("MLP", "Attn"))
        ]
    return "\n".join(lines) + "\n"


def makespan(workload, bandwidth=1e9):
    return max(finish_times(workload, jaxsim.star(workload.hosts, bandwidth)))


def test_layers_form_a_pipeline(write):
    workload = jaxsim.read_workload(write(HEADER + graph(microbatches=3, layers=2, passes=[2])))
    assert makespan(workload) == pytest.approx((3 + 2 - 1) * 1.7e-3 + OUTPUT / 1e9)


def test_a_tensor_group_reduces_each_block_and_equals_the_same_job_from_astra_sim(write):
    workload = jaxsim.read_workload(write(HEADER + graph(ranks=2, passes=[2])))
    rows = "".join(
        f"block -1 {cycles} ALLREDUCE {size // 2} 0 NONE 0 0 NONE 0 0\n"
        for cycles, size in [(700_000, ATTN), (1_000_000, MLP)]
    )
    twin = jaxsim.read_workload(write(f"DISTRIBUTED_INFERENCE\n2\n{rows}"), ranks=2)
    expected = pytest.approx(1.7e-3 + (ATTN + MLP) / 2 / 1e9)
    assert (makespan(workload), makespan(twin)) == (expected, expected)


def test_replicas_reduce_between_the_backward_and_the_forward_pass(write):
    workload = jaxsim.read_workload(write(graph(replicas=3)), model=MODEL, seq_len=50)
    assert workload.bytes == pytest.approx(2 * (3 - 1) * (ATTN + MLP))
    # The MLP's all-reduce hides behind the attention's backward pass.
    assert makespan(workload) == pytest.approx(3e-3 + 4 / 3 * ATTN / 1e9 + 1.7e-3)


def test_stated_times_and_sizes_replace_the_rules(write):
    fields = "Output_Size = 7e6, Calc_Time = 0.005s, Param_Size = 1.0, "
    workload = jaxsim.read_workload(write(graph(layers=2, passes=(2, 3), fields=fields)))
    assert makespan(workload) == pytest.approx(8 * 5e-3 + 2 * 7e-3)  # the turn stays on one host


SMALL = HEADER + graph(layers=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (graph(), "no header.*\n.*--model and --seq-len"),
        (SMALL[: SMALL.rindex("FWD Tr")], "no entry for step 2, replica 0, microbatch 0, layer 1"),
        (SMALL[: SMALL.rindex("Attn")], ":14: .*has no attn block"),
        (SMALL[:-20], ":15: .*\n.*cut short"),
        (SMALL + graph(), ":16: the entry .* is given twice"),
        (SMALL.replace("0, 0, 1, 0", "0, 0, 999999999, 0"), "no entry for"),
        (SMALL.replace("DP_dst = []", "DP_dst = [99]"), ":5: .*block 99"),
        (SMALL.replace("= None", "= GOSSIP"), ":5: unknown collective 'GOSSIP'"),
        (SMALL.replace("BKWD", "FWD"), "same direction"),
        (HEADER + graph(ranks=2000, passes=[2]), "limit"),
    ],
    ids=range(10),
)
def test_a_fault_is_named(write, text, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        jaxsim.read_workload(write(text))


def test_the_real_graphs_expand_to_their_generators_flows(shared):
    for name in "inputs/layer-graph.txt", "samples/layer-graph/two-id-blocks.txt":
        workload = jaxsim.read_workload(shared / name)
        assert (workload.hosts, workload.tasks, workload.transfers) == (12, 800, 272)
        assert workload.bytes == 6_308_847_616

    model = jaxsim.Model(layers=32, hidden=4096, heads=32, ffn_hidden=16384, vocab=50257)
    path = shared / "samples/layer-graph/llm_node.txt"
    expanded = jaxsim.read_workload(path, model=model, seq_len=2048)
    mapping = shared / "samples/flow-dag/node_mapping.txt"
    written = jaxsim.read_workload(shared / "inputs/flow-dag.txt", mapping=mapping)
    assert expanded.bytes == pytest.approx(written.bytes, rel=1e-14)
    for network in jaxsim.star(18, np.inf), jaxsim.star(18, "100Gbps"):
        ours, theirs = (jaxsim.prepare(each, network).run() for each in (expanded, written))
        np.testing.assert_allclose(np.sort(ours.finish), np.sort(theirs.finish), rtol=1e-9)
