"""Build a workload, sweep its bandwidth in one batch, and ask which link matters most."""

import jax
import numpy as np

import jaxsim

builder = jaxsim.WorkloadBuilder()
work = [builder.compute(host, 2e-3) for host in range(4)]
reduced = builder.collective("all_reduce", range(4), 1e8, after=work)
builder.transfer(0, 3, 5e7, after=reduced)

network = jaxsim.star(4, bandwidth="100Gbps")
sim = jaxsim.prepare(builder.build(), network)
print(f"The makespan is {1e3 * sim.run().makespan:.1f} ms.")

with jax.enable_x64(True):
    sweep = jax.vmap(lambda b: sim.run(bandwidth=b).makespan)(np.linspace(5e9, 50e9, 1024))
    by_link = jax.grad(lambda b: sim.run(bandwidth=b).makespan)(network.bandwidth)
print(
    f"From 40 to 400 Gb/s it falls from {1e3 * float(sweep[0]):.1f} to {1e3 * float(sweep[-1]):.1f} ms."
)
print(f"The link that matters most is {network.link_name(int(np.asarray(by_link).argmin()))}.")
