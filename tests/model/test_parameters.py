import numpy as np
import pandas as pd
import pytest

import epijax as ej
from epijax.base.text import element_name
from epijax.model.parameters import element_names
from tests.reference import worked_example


def test_one_groups_factor_applies_after_the_shared_one():
    scenario, *_ = ej.set_parameters(worked_example(), {"bias.factor[age]": 2, "bias.factor": 0.25})
    assert ej.get_parameter(scenario, "bias.factor").tolist() == [0.25, 0.25, 2]
    assert ej.get_parameter(scenario, "bias.factor[age]") == 2
    assert scenario.labels == (1, 2, 3, 4)


def test_overlapping_multipliers_multiply():
    values = {f"policy.input_weight[{g}]": m for g, m in [("gender", 2), ("age", 3), ("rest", 5)]}
    _, policy, _ = ej.set_parameters(worked_example(), values, policy=ej.LQR(input_weight=10))
    assert policy.input_weight.tolist() == [20, 60, 30, 50]
    assert ej.get_parameter(worked_example(), "resistivity[age]") == 1


def test_a_schedule_takes_a_multiplier():
    schedule = ej.Schedule(np.ones((2, 4)))
    _, policy, _ = ej.set_parameters(worked_example(), {"policy.inputs[age]": 0}, policy=schedule)
    assert policy.inputs.tolist() == [[1, 0, 0, 1]] * 2


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("bias.facter", 1, "Did you mean 'bias.factor'"),
        ("bias.factor[rest]", 1, "one of the named groups"),
        ("resistivity[young]", 1, "no group 'young'"),
        ("resistivity[age]", 2, "resistivity is 1.8 for person 2"),
        ("resistivity", [0.5, 0.5], r"shape \(4,\)"),
        ("weight[age]", 1, "no relation 'age'"),
        ("policy.horizon", 3, "fixed at compilation"),
        ("rule.temperature", 1, "no parameter 'rule.temperature'"),
    ],
)
def test_bad_paths_are_named(path, value, message):
    with pytest.raises(ValueError, match=message):
        ej.set_parameters(worked_example(), {path: value}, policy=ej.LQR())


def test_bias_cannot_vary_when_credibility_is_given():
    with pytest.raises(ValueError, match="given per tie"):
        ej.sweep(worked_example().replace(credibility=0.5), {"bias.factor": [0.5]})


def test_labelled_values_are_matched_or_refused():
    backwards = pd.Series([1.0, 0.5, 0.25, 0.125], [4, 3, 2, 1])
    values = {"policy.input_weight": backwards, "seeds": backwards}
    scenario, policy, _ = ej.set_parameters(worked_example(), values, policy=ej.LQR())
    assert scenario.seeds.tolist() == policy.input_weight.tolist() == [0.125, 0.25, 0.5, 1]
    scenario, *_ = ej.set_parameters(
        scenario, {"bias.factor": {"age": 3, "income": 2, "gender": 1}}
    )
    assert ej.get_parameter(scenario, "bias.factor").tolist() == [1, 2, 3]
    for misread in (
        lambda: ej.LQR(input_weight=backwards),
        lambda: ej.Schedule(backwards.to_frame().T),
        lambda: ej.sweep(scenario, {"resistivity": backwards.to_frame().T}),
    ):
        with pytest.raises(ValueError, match="has labels"):
            misread()


@pytest.mark.parametrize("path", ["policy.inputs", "dynamics.level", "rule.spontaneous"])
def test_a_number_by_step_and_person_goes_by_the_persons_label(path):
    names = element_names(worked_example(), path, (2, 4))
    assert [element_name(names[at]) for at in (0, -1)] == ["1 at step 0", "4 at step 1"]
