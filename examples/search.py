"""Find the fastest layouts of a job, and see what one slow GPU costs each of them."""

import jaxsim

job = {"model": "llama3-8b", "cluster": "dgx-h100", "gpus": 16, "global_batch": 32, "seq_len": 8192}
found = jaxsim.search(**job, top=3)
print(f"{found.candidates:,} layouts, {found.feasible:,} fit, {found.simulated} simulated")

straggler = jaxsim.Imperfections(slow_gpus={0: 1.2})
for step in found.best:
    layout = step.layout
    slowed = jaxsim.predict(**job, layout=layout, imperfections=straggler)
    print(
        f"tp {layout.tp}, cp {layout.cp}, pp {layout.pp}, ZeRO-{layout.zero_stage}: "
        f"{step.step_time:.3f} s, or {slowed.step_time:.3f} s with the slow GPU"
    )
