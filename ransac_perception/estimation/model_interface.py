"""The interface that a model implements for the RANSAC loop. See docs/adding-a-model.md."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from ransac_perception.jit import inline
from ransac_perception.jit.simd_float64 import WIDTH, Lanes, Mask, load_lanes, store_lanes, where

# The loop's buffers are on the stack, so their sizes are fixed.
MAX_COORDINATES = 8
MAX_SAMPLE_SIZE = 8
MAX_SOLUTIONS = 10
MAX_MODEL_LENGTH = 12
MAX_DEGREES_OF_FREEDOM = 9

Model = Any  # a flat tuple of up to MAX_MODEL_LENGTH floats; NaN in the first means no model


class ModelDimensions(NamedTuple):
    coordinate_count: int  # of one point or one match
    sample_size: int  # points in a minimal sample
    degrees_of_freedom: int
    residual_dimension: int  # 1, 2 or 3


class Problem(Protocol):
    """A NamedTuple of scalar settings whose methods are `jit.helper` or `jit.inline` functions.

    `points` has one row for each coordinate and one column for each point. Methods with a `start`
    process the `WIDTH` points from that column at once.
    """

    def get_dimensions(self) -> ModelDimensions: ...

    def solve_minimal(self, samples: np.ndarray, threshold: float, solutions: np.ndarray) -> int:
        """Solve `WIDTH` samples, whose k-th points start at column `k * WIDTH`.

        Pass each solution to `store_solution`, and return the number of those calls.
        """

    def compute_squared_residuals(self, model: Model, points: np.ndarray, start: int) -> Lanes: ...

    def compute_jacobian(self, model: Model, points: np.ndarray, start: int) -> Any:
        """A tuple for each residual component: its derivatives by the step, then its value."""

    def apply_step(self, model: Model, step: np.ndarray) -> Model:
        """The model after `step`, which has one entry for each degree of freedom."""

    def is_admissible(self, model: Model) -> bool:
        """Whether a prior or a refined model satisfies the problem's constraints."""


@inline
def store_solution(solutions: np.ndarray, index: int, model: Any, is_valid: Mask) -> None:
    """Store solution `index` of each sample. The loop scores the lanes in `is_valid`."""
    store_lanes(solutions, 0, index * WIDTH, model)
    store_lanes(solutions, 0, index * WIDTH, where(is_valid, model[0], math.nan))


@inline
def load_point3(points: np.ndarray, row: int, start: int) -> Any:
    """The 3D points whose x is in `row`."""
    return (
        load_lanes(points, row, start),
        load_lanes(points, row + 1, start),
        load_lanes(points, row + 2, start),
    )


@inline
def load_homogeneous(points: np.ndarray, row: int, start: int) -> Any:
    """The 2D points whose x is in `row`, with a third coordinate of 1."""
    return load_lanes(points, row, start), load_lanes(points, row + 1, start), 1.0


@inline
def load_homogeneous_triangle(samples: np.ndarray, row: int) -> Any:
    """The first three homogeneous points of each sample, as the rows of a matrix."""
    first, second = load_homogeneous(samples, row, 0), load_homogeneous(samples, row, WIDTH)
    return first, second, load_homogeneous(samples, row, 2 * WIDTH)
