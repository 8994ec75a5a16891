import pytest

import jaxsim
from tests.reference import finish_times

# The second flow joins the first half-way, and both then get half of host 1's link.
FLOWS = "2\n0 1 3 100 2000000000 1\n2 1 3 100 500000000 2.0\n"
AS_A_DAG = """0, -1, src=0, dst=1, lat=1, depend_flow=[]
1, -1, src=4, dst=5, lat=2, depend_flow=[]
2, 3, src=1, dst=2, size=2e9, depend_flow=[0]
3, 3, src=5, dst=2, size=5e8, depend_flow=[1]
"""


@pytest.mark.parametrize("text", [FLOWS, FLOWS.replace(" 100 ", " "), FLOWS[2:], AS_A_DAG])
def test_flows_start_on_time_and_share_a_link(write, text):
    finish = finish_times(jaxsim.read_workload(write(text)), jaxsim.star(3, 1e9))
    assert finish[-2:] == pytest.approx([3.5, 3.0])


def test_flows_past_the_count_are_not_read_and_ends_are_nodes(write):
    workload = jaxsim.read_workload(write(f"{FLOWS}5 1 3 100 1 3\nsrc dst\n"))
    assert (workload.tasks, workload.hosts_are_nodes) == (2, True)
    assert workload.notes[0].startswith("Lines 4 to 5, past the 2 flows")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2\n0", "3\n0", ":1: the header counts 3 flows, but the file has 2"),
        ("2\n0", "0\n0", ":1: the header counts no flows"),
        ("2\n0", "99999999999\n0", ":1: .*limit"),
        (" 2.0", "", ":3: .*not a flow of 6 fields"),
        (" 2.0", " -2", ":3: the start is '-2'"),
        (" 2.0", " 2,000", ":3: the comma"),
    ],
)
def test_a_fault_is_named_with_its_line(write, old, new, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        jaxsim.read_workload(write(FLOWS.replace(old, new)))
