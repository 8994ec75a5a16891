import pytest

import jaxsim


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.compute(0, -1), "zero or more"),
        (lambda b: b.compute(-1, 1), "host's number"),
        (lambda b: b.transfer(0, 1, float("nan")), "finite"),
        (lambda b: b.transfer(0, 1, 1, after=[7]), "unknown task 7"),
        (lambda b: b.collective("all_reduse", [0, 1], 1), "did you mean all_reduce"),
        (lambda b: b.collective("all_reduce", [0, 0], 1), "repeats a host"),
        (lambda b: b.collective("all_reduce", range(5000), 1, expand=True), "limit"),
        (lambda b: b.build(), "no tasks"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(jaxsim.JaxsimError, match=message):
        mistake(jaxsim.WorkloadBuilder())


def test_a_cycle_is_named_without_the_tasks_behind_it():
    builder = jaxsim.WorkloadBuilder()
    behind, first = builder.compute(0, 1), builder.compute(0, 1)
    last = builder.compute(0, 1, after=builder.compute(0, 1, after=first))
    builder.depend(first, on=last)
    builder.depend(behind, on=first)
    with pytest.raises(jaxsim.JaxsimError, match="cycle: 1 -> 3 -> 2 -> 1 "):
        builder.build()
