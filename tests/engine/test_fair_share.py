from functools import partial

import jax
import numpy as np
import pytest

from jaxsim.arrays import offsets
from jaxsim.engine.fair_share import fair_rates
from jaxsim.engine.sweeps import Parallel, Rows, Serial

LANES, LINKS, SLOTS = 40, 12, 256


@pytest.mark.parametrize("on", [Serial(), Parallel()], ids=["serial", "parallel"])
def test_no_link_is_over_capacity_and_every_transfer_has_a_bottleneck(on, x64):
    @jax.jit
    def solve(start, link, share, sending, bandwidth):
        hops = on.expand(
            Rows(start, (link, share), SLOTS), np.arange(LANES, dtype=np.int32), sending
        )
        return fair_rates(on, hops, LANES, bandwidth).rate

    for seed in range(200):
        rng = np.random.default_rng(seed)
        draw = partial(rng.choice, [0.5, 1.0]) if seed % 2 else partial(rng.uniform, 0.1, 2)
        shares = np.zeros((LANES, LINKS))
        for row in shares:
            links = rng.choice(LINKS, rng.integers(1, 7), replace=False)
            row[links] = draw(len(links))
        sending, bandwidth = rng.random(LANES) < rng.random(), draw(LINKS) * 1e9
        lane, link = np.nonzero(shares)
        columns = (
            np.resize(column, SLOTS) for column in (link.astype(np.int32), shares[lane, link])
        )
        rate = np.asarray(
            solve(offsets(np.bincount(lane)).astype(np.int32), *columns, sending, bandwidth)
        )

        load = rate @ shares
        assert (load <= bandwidth * (1 + 1e-10)).all()
        assert (rate[~sending] == 0).all()
        fastest = (rate[:, None] * (shares > 0)).max(axis=0)
        holds_back = (
            (shares > 0)
            & (load >= bandwidth * (1 - 1e-10))
            & (rate[:, None] >= fastest * (1 - 1e-10))
        )
        assert holds_back.any(axis=1)[sending].all()
