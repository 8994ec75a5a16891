"""The CPU time and memory that reading a flow DAG takes, at two sizes: the best of three runs.

python -m experiments.reading_speed
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.measure import hardware, print_row

HOSTS = 64
SIZES = 100_000, 1_000_000
# A process of its own, so that the peak is the reader's and holds no JAX.
_READ = """
import re, sys, time
from jaxsim import read_workload
began = time.process_time()
tasks = read_workload(sys.argv[1]).tasks
seconds = time.process_time() - began
print(tasks, seconds, re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
"""


def _record(index: int, records: int) -> str:
    """Hosts in a ring compute and pass on, in turn. The fields and notes are the generator's."""
    turn, host = divmod(index, HOSTS)
    before, after = index - host + (host - 1) % HOSTS, index - host + (host + 1) % HOSTS
    if turn % 2:
        head = f"3, src={index}, dst={after + HOSTS}, size=14915356.444444446, lat=0"
        depend, invoke = [index - HOSTS], [after + HOSTS]
    else:
        head = f"-1, src={index}, dst={index + HOSTS}, lat=0.001"
        depend, invoke = [before - HOSTS, index - 2 * HOSTS], [index + HOSTS, index + 2 * HOSTS]
    depend, invoke = ([n for n in ids if 0 <= n < records] for ids in (depend, invoke))
    return (
        f"{index}, {head}, depend_flow={depend}, invoke_flow={invoke}, depend_node=[], "
        f"invoke_node=[] note=<<TP mlp BKWD ([1, 7, 13] -> [2, 8, 14]), chunk {host}, round {turn}>>\n"
    )


def main() -> None:
    print(f"{hardware()}\n")
    print_row(["records", "file", "CPU time", "per record", "peak memory"], header=True)
    for records in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "flows.txt")
            with path.open("w") as file:
                file.write(f"{records}\n")
                file.writelines(_record(index, records) for index in range(records))
            runs = [subprocess.check_output([sys.executable, "-c", _READ, path]) for _ in range(3)]
            megabytes = path.stat().st_size / 1e6
        tasks, seconds, peak_kib = min(tuple(map(float, printed.split())) for printed in runs)
        assert tasks == records
        each, peak = f"{seconds / records * 1e6:.1f} us", f"{peak_kib / 1024:,.0f} MiB"
        print_row([f"{records:,}", f"{megabytes:.0f} MB", f"{seconds:.2f} s", each, peak])


if __name__ == "__main__":
    main()
