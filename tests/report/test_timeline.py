import collections
import itertools
import json

import pytest

import jaxsim
from jaxsim.report.api import write_timeline

HOSTILE = '"}]</script>\n=1+1'


def read(path):
    """The slices of each (process, thread), and the samples of each counter."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {
        (event["pid"], event.get("tid")): event["args"]["name"]
        for event in events
        if event["name"] in ("process_name", "thread_name")
    }
    tracks, counters = collections.defaultdict(list), collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            track = names[event["pid"], None], names[event["pid"], event["tid"]]
            tracks[track].append((event["ts"], event["ts"] + event["dur"], event["name"]))
        elif event["ph"] == "C":
            counters[event["name"]].append((event["ts"], *event["args"].values()))
    return tracks, counters


def test_tracks_and_counters(tmp_path):
    builder = jaxsim.WorkloadBuilder()
    work = builder.compute(0, 1.0, name=HOSTILE)
    sends = [builder.transfer(0, host, host * 1e9, after=work, name="send") for host in (1, 2)]
    builder.collective("all_gather", range(3), 1.5e9, after=sends)
    write_timeline(jaxsim.prepare(builder.build(), jaxsim.star(3, 1e9)), tmp_path / "out.json")

    tracks, counters = read(tmp_path / "out.json")
    assert tracks == {
        ("rank 0", "compute"): [(0, 1e6, HOSTILE)],
        ("rank 0", "transfer"): [(1e6, 3e6, "send")],
        ("rank 0", "transfer (2)"): [(1e6, 4e6, "send")],
        **{(f"rank {rank}", "collective"): [(4e6, 5e6, "all_gather")] for rank in range(3)},
        ("critical path",) * 2: [(0, 1e6, HOSTILE), (1e6, 4e6, "send"), (4e6, 5e6, "all_gather")],
    }
    (into_2,) = (samples for name, samples in counters.items() if name.endswith("-> host 2"))
    assert into_2 == [(0, 0), (1e6, 50), (3e6, 100), (5e6, 0)]


def test_a_steps_timeline_ends_with_the_step(command, tmp_path):
    job = "--model gpt2 --cluster dgx-a100 --gpus 4 --global-batch 8 --seq-len 1024 --pp 2"
    found = json.loads(command("predict", *job.split(), "--timeline", "t.json", "--json").out)
    tracks, counters = read(tmp_path / "t.json")
    assert sum(found["critical_path_s"].values()) == pytest.approx(found["step_time_s"], rel=1e-12)
    last = max(end for slices in tracks.values() for _, end, _ in slices)
    assert last == pytest.approx(1e6 * found["step_time_s"], abs=1e-3)
    for slices in tracks.values():
        assert all(a[1] <= b[0] + 1e-6 for a, b in itertools.pairwise(sorted(slices)))
    passes = [name for *_, name in sorted(tracks["stage 1", "compute"]) if "micro" in name]
    assert passes == [
        f"{way}, micro-batch {n}" for n in range(4) for way in ("forward", "backward")
    ]
    assert 0 < max(value for _, value in counters["all nvlink links"]) <= 100
