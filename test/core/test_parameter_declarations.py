import dataclasses

import numpy as np
import pytest

from ransac_perception.errors import ParameterError
from ransac_perception.parameters.declarations import Config, declare_parameter


@dataclasses.dataclass(frozen=True)
class Example(Config):
    step_height: float = declare_parameter(0.1, "", 0.0, 2.0)
    max_trials: int = declare_parameter(100, "", 1, 1000)
    planar: bool = declare_parameter(False, "")
    mode: str = declare_parameter("a", "", choices=("a", "b"))
    up: tuple[float, ...] = declare_parameter((0.0, 0.0, 1.0), "")


def test_numbers_are_converted_to_the_declared_type():
    config = Example().apply_changes(
        {"step_height": 1, "max_trials": 5.0, "up": np.array([0, 1, 0])}
    )
    assert repr((config.step_height, config.max_trials, config.up)) == "(1.0, 5, (0.0, 1.0, 0.0))"


@pytest.mark.parametrize(
    ("name", "value", "expected_text"),
    [
        ("step_height", 3, "from 0 to 2"),
        ("step_height", float("nan"), "from 0 to 2"),
        ("step_height", "0.1", "a number"),
        ("max_trials", 1.5, "an integer"),
        ("max_trials", True, "an integer"),
        ("max_trials", 10**400, "an integer"),
        ("up", [0, 1, 10**400], "3 numbers"),
        ("planar", 1, "true or false"),
        ("mode", "c", "one of a, b"),
        ("up", [0, 1], "3 numbers"),
        ("up", [0, 1, float("inf")], "3 numbers"),
        ("step_hight", 0.1, "did you mean 'step_height'"),
    ],
)
def test_invalid_value_error_names_the_parameter(name, value, expected_text):
    with pytest.raises(ParameterError, match=f"{name}.*{expected_text}"):
        Example().apply_changes({name: value})
