"""Whether one homography explains the inliers of a two-view model."""

import numpy as np

from ransac_perception.estimation.degeneracy import (
    exclude_explained_points,
    get_degeneracy_tolerance,
    is_remainder_significant,
)
from ransac_perception.estimation.inner_search import configure_inner_search, search_inliers
from ransac_perception.estimation.model_interface import Model
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE, Ransac
from ransac_perception.jit import helper
from ransac_perception.jit.simd_float64 import WIDTH
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.models.homography import NO_MATRIX, HomographyProblem

DOMINANT_PLANE_RATIO = 0.55  # of the inliers
_PLANE_TRIALS = 16


@helper
def get_plane_threshold(ransac: Ransac) -> float:
    return max(0.6 * get_degeneracy_tolerance(ransac), 1.5 * ransac.options.threshold)


@helper
def find_dominant_plane(points: np.ndarray, ransac: Ransac) -> tuple[Model, float]:
    """The homography that fits the most inliers, and their ratio. It may miss a small plane."""
    inner = allocate_record(RANSAC_DTYPE)
    configure_inner_search(ransac, inner, get_plane_threshold(ransac), _PLANE_TRIALS)
    inner.options.min_inlier_ratio = DOMINANT_PLANE_RATIO
    return search_inliers(HomographyProblem(), points, ransac, inner, NO_MATRIX)


@helper
def has_parallax(points: np.ndarray, ransac: Ransac, homography: Model) -> bool:
    """Whether the inliers off `homography` determine an epipole. It overwrites the residuals."""
    tolerance = get_degeneracy_tolerance(ransac)
    for start in range(0, ransac.dataset.point_count, WIDTH):
        squared = HomographyProblem().compute_squared_residuals(homography, points, start)
        exclude_explained_points(points, start, squared, tolerance)
    return is_remainder_significant(points, ransac, 2)
