"""Fit a profile to a few runs, and predict a larger one. The runs here are made up, not measured."""

from pathlib import Path

import jaxsim

job = {"model": "llama3-8b", "cluster": "dgx-h100", "seq_len": 8192}
fitted = jaxsim.fit(Path(__file__).with_name("runs.csv"), **job)
print(
    f"The error was {fitted.error_before:.1%}; on held-out runs it is {fitted.error_cross_validated:.1%}."
)
fitted.save("profile.toml")

step = jaxsim.predict(**job, gpus=128, global_batch=512, tp=2, profile="profile.toml")
print(f"On 128 GPUs a step takes {step.step_time:.2f} s, give or take {step.error:.1%}.")
