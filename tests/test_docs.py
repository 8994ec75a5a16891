import re
import shlex
from pathlib import Path

import pytest

import jaxsim

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/workloads.md", "docs/training.md"])
def test_the_examples_run_in_an_empty_folder(page, command):
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith(("jaxsim run", "jaxsim predict", "jaxsim search")):
            assert command(*shlex.split(line, comments=True)[1:]).status == 0


def test_the_example_files_are_read(write):
    assert jaxsim.read_workload(write(blocks("docs/formats/flow-dag.md", "text")[0])).tasks == 2
    assert jaxsim.read_network(write(blocks("docs/networks.md", "text")[0])).hosts == 2
    assert jaxsim.read_cluster(write(blocks("docs/training.md", "toml")[0])).sites == 2


def test_every_public_name_loads():
    assert all(getattr(jaxsim, name).__name__ == name for name in jaxsim.__all__)
