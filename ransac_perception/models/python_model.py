"""A model that the user defines by two plain Python functions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ransac_perception.errors import InputError, InputTypeError
from ransac_perception.estimation.majority import estimate_preferring_majority
from ransac_perception.estimation.python_driver import PythonModel, run_python_ransac
from ransac_perception.estimation.result import Estimate, ModelType
from ransac_perception.estimation.validation import Loss, Score, validate_integer
from ransac_perception.validation import validate_numeric


def estimate_model(
    rows: ArrayLike,
    fit: Callable[[np.ndarray], ModelType | None],
    residual: Callable[[ModelType, np.ndarray], ArrayLike],
    sample_size: int = 4,
    *,
    residual_dimension: int = 1,
    sigma: float | None = None,
    threshold: float | None = None,
    confidence: float = 0.99,
    max_trials: int = 10_000,
    deadline_ms: float | None = None,
    score: Score = "msac",
    loss: Loss = "tukey",
    local_optimisation: bool = True,
    quality: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    prior: Any = None,
    seed: int = 0,
) -> Estimate[ModelType]:
    """Fit any model to a numeric array with one row for each observation.

    `fit(rows)` returns the model of `sample_size` or more rows, or None if they are degenerate.
    `residual(model, rows)` returns the rows' distances, norms of `residual_dimension` components.
    """
    for name, function in (("fit", fit), ("residual", residual)):
        if not callable(function):
            raise InputTypeError(f"{name} must be a function, not {function!r}")
    array = validate_numeric("rows", rows)
    if array.ndim == 0 or 0 in array.shape[1:]:
        raise InputError(
            f"rows must have shape (N, ...) with at least one column, not {array.shape}"
        )
    if residual_dimension not in (1, 2, 3):
        raise InputError(f"residual_dimension must be 1, 2 or 3, not {residual_dimension!r}")
    model = PythonModel(
        fit, residual, validate_integer("sample_size", sample_size, 1), int(residual_dimension)
    )
    return estimate_preferring_majority(
        functools.partial(run_python_ransac, model), array, locals()
    )
