"""Validate a depth stream against its physical range and against the image motion.

The tracked points of two frames must be related by a rigid motion. The depth images are read
under several interpretations. If another one is far more rigid than the nominal one, it names the
fault: a different field of view, a delay, range along the ray, or disparity.
"""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.geometry.camera import PinholeView
from ransac_perception.geometry.linalg import factor_cholesky, solve_cholesky
from ransac_perception.geometry.se3 import so3_exp
from ransac_perception.geometry.small_matrices import (
    add_vectors,
    cross,
    make_diagonal_matrix,
    multiply_matrices,
    transform_vector,
)
from ransac_perception.jit import kernel
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.frontend.corner_detection import DepthSampler
from ransac_perception.odometry.frontend.feature_store import SCENE, FeatureStore

# The interpretations, in this order: nominal, range, inverse, `_ZOOMS`, `_DELAYS`.
_NOMINAL = 0
_RANGE = 1
_INVERSE = 2
_FIRST_ZOOM = 3
_ZOOMS = np.array([0.55, 0.72, 1.4])  # the depth camera's focal length over the image's
_DELAYS = np.array([1.5, 3.0, -1.5])  # frames by which the depth is older than its image
_FIRST_DELAY = _FIRST_ZOOM + len(_ZOOMS)
_INTERPRETATION_COUNT = _FIRST_DELAY + len(_DELAYS)
_MAX_POINT_COUNT = 80
_MIN_POINT_COUNT = 20
_COMPARISON_FLOW_RAD = 0.07  # the accumulated image motion between two compared frames
_BEARING_SIGMA_RAD = 0.001
_RELATIVE_DEPTH_SIGMA = 0.004
_ITERATION_COUNT = 6
_EVIDENCE_DECAY = 0.8  # a comparison
# The advantage in log cost that each interpretation can have by chance. Rolling shutters and
# unsynchronised colour cameras give a delay more.
_COST_MARGINS = np.where(np.arange(_INTERPRETATION_COUNT) < _FIRST_DELAY, 0.25, 0.4)
_CONSISTENT_EVIDENCE = 0.15
_MAX_ADVANTAGE = 0.85  # so that a fault needs two comparisons
_FAULT_EVIDENCE = 0.7
_MAX_EVIDENCE = 2.0  # so that a warning clears within a few comparisons
_VERIFYING_COMPARISON_COUNT = 3
_IDLE_FRAMES = 120  # between comparisons while the depth is verified
# The 10th percentile of a depth camera's depths is below, and the 90th above, these multiples of
# min_depth. Centimetres in place of metres or of millimetres violate that.
_MAX_NEAR_DEPTH_RATIO = 400.0
_MIN_FAR_DEPTH_RATIO = 4.0


class _Snapshot(NamedTuple):
    ids: np.ndarray
    points: np.ndarray  # (interpretations, N, 3): normalised x and y, and depth


class DepthValidator:
    """`view` maps level-0 pixels to the ideal camera."""

    def __init__(self, view: PinholeView) -> None:
        self._view = PinholeView(view.camera, np.eye(3))
        self._reference: _Snapshot | None = None
        self._flow_px = 0.0
        self._idle_frames = self._consistent_count = 0
        self._evidence = np.zeros(_INTERPRETATION_COUNT)
        self._has_plausible_units = False
        self._finding: Finding | None = None
        self.is_range = False  # the values are distances along the rays

    @property
    def is_verified(self) -> bool:
        return self._consistent_count >= _VERIFYING_COMPARISON_COUNT

    def convert_depths(self, pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The depths along the optical axis for the depth image's `values` at `pixels`."""
        return (
            values / _compute_ray_lengths(self._view.to_ideal(pixels)) if self.is_range else values
        )

    def check_units(self, depths: np.ndarray, min_depth: float) -> Finding | None:
        """A finding until the features' `depths` have been plausible once; units do not change."""
        if self._has_plausible_units or len(depths := depths[depths > 0]) < _MIN_POINT_COUNT:
            return None
        near, far = np.percentile(depths, [10, 90])
        if near > _MAX_NEAR_DEPTH_RATIO * min_depth or far < _MIN_FAR_DEPTH_RATIO * min_depth:
            return codes.DEPTH_UNITS.make_finding(near=near, far=far)
        self._has_plausible_units = True
        return None

    def check_rigidity(
        self, features: FeatureStore, sample_depth: DepthSampler, flow_magnitude: float
    ) -> Finding | None:
        """Register a frame with a depth image. Returns the current fault, if there is one."""
        self._flow_px += flow_magnitude
        self._idle_frames -= 1
        has_moved = self._flow_px > _COMPARISON_FLOW_RAD * self._view.camera.K[0, 0]
        if self._idle_frames > 0 or (self._reference is not None and not has_moved):
            return self._finding
        if self._reference is not None:
            slots = features.active_slots
            slots = slots[features.records["label"][slots] == SCENE]
            _, indices, slot_indices = np.intersect1d(
                self._reference.ids, features.ids[slots], assume_unique=True, return_indices=True
            )
            current = self._take_snapshot(features, slots[slot_indices], sample_depth)
            self._compare_points(self._reference.points.take(indices, axis=1), current.points)
            self._reference = None
            if self.is_verified:
                self._idle_frames = _IDLE_FRAMES
                return None
        slots = features.active_slots
        has_flow = np.isfinite(features.records["flow"][slots, 0])
        slots = slots[has_flow & (features.records["label"][slots] == SCENE)]
        if len(slots) >= _MIN_POINT_COUNT:
            slots = slots[:: (len(slots) - 1) // _MAX_POINT_COUNT + 1]
            self._reference, self._flow_px = self._take_snapshot(features, slots, sample_depth), 0.0
        return self._finding

    def _take_snapshot(
        self, features: FeatureStore, slots: np.ndarray, sample_depth: DepthSampler
    ) -> _Snapshot:
        pixels = np.tile(features.pixels[slots], (_INTERPRETATION_COUNT, 1, 1))
        pixels[_FIRST_DELAY:] -= _DELAYS[:, None, None] * features.records["flow"][slots]
        points = np.empty((*pixels.shape[:2], 3))
        points[..., :2] = self._view.to_ideal(pixels).reshape(pixels.shape)
        centre, zoomed = self._view.camera.K[:2, 2], slice(_FIRST_ZOOM, _FIRST_DELAY)
        pixels[zoomed] = centre + _ZOOMS[:, None, None] * (pixels[zoomed] - centre)
        depths = sample_depth(pixels.reshape(-1, 2)).reshape(pixels.shape[:2])
        ray_lengths = _compute_ray_lengths(points[_NOMINAL])
        if self.is_range:  # the alternative is then the depth along the axis
            depths /= ray_lengths
            ray_lengths = 1 / ray_lengths
        depths[_RANGE] /= ray_lengths
        depths[_INVERSE] = 1 / depths[_INVERSE]
        points[..., 2] = depths
        return _Snapshot(features.ids[slots], points)

    def _compare_points(self, reference: np.ndarray, current: np.ndarray) -> None:
        costs = np.empty(reference.shape[:2])
        _compute_rigidity_costs(reference, current, costs)
        differences = costs[_NOMINAL] - costs
        counts = np.isfinite(differences).sum(axis=1)
        if counts[_NOMINAL] < _MIN_POINT_COUNT:
            return
        # A fault raises the cost of all points. A dynamic object leaves the lowest costs as they
        # are, although it can fit another interpretation better on average.
        sorted_costs = np.sort(costs, axis=1)  # NaN sorts last
        low_costs = sorted_costs[np.arange(len(costs)), np.isfinite(costs).sum(axis=1) // 3]
        means = np.nansum(differences, axis=1) / np.maximum(counts, _MIN_POINT_COUNT)
        advantages = np.fmin(means, low_costs[_NOMINAL] - low_costs)
        increments = np.minimum(advantages, _MAX_ADVANTAGE) - _COST_MARGINS
        self._evidence = (_EVIDENCE_DECAY * self._evidence + increments).clip(0.0, _MAX_EVIDENCE)
        is_consistent = self._evidence.max() < _CONSISTENT_EVIDENCE
        self._consistent_count = self._consistent_count + 1 if is_consistent else 0
        best = int(advantages.argmax())
        if is_consistent:
            self._finding = None
        elif self._evidence[best] > _FAULT_EVIDENCE and best == _RANGE:
            self.is_range, self._evidence[:], self._finding = not self.is_range, 0.0, None
        elif self._evidence[best] > _FAULT_EVIDENCE:
            self._finding = _make_finding(best)


def _make_finding(interpretation: int) -> Finding:
    if interpretation == _INVERSE:
        return codes.INVERSE_DEPTH.make_finding()
    if interpretation >= _FIRST_DELAY:
        is_older = _DELAYS[interpretation - _FIRST_DELAY] > 0
        return codes.DEPTH_UNSYNCHRONIZED.make_finding(order="older" if is_older else "newer")
    is_wider = _ZOOMS[interpretation - _FIRST_ZOOM] < 1
    return codes.DEPTH_FIELD_OF_VIEW.make_finding(comparison="wider" if is_wider else "narrower")


def _compute_ray_lengths(normalized: np.ndarray) -> np.ndarray:
    return np.sqrt(1 + normalized[:, 0] ** 2 + normalized[:, 1] ** 2)


@kernel
def _compute_rigidity_costs(reference: np.ndarray, current: np.ndarray, costs: np.ndarray) -> None:
    """Fit a rigid motion under each interpretation, and store each point's Cauchy cost or NaN."""
    hessian, step = allocate_floats(6, 6), allocate_floats(6)
    jacobian = allocate_floats(6)
    for index in range(len(costs)):
        rotation, translation = make_diagonal_matrix(1.0), (0.0, 0.0, 0.0)
        for iteration in range(_ITERATION_COUNT + 1):
            loss_scale = 4.0 ** (_ITERATION_COUNT - iteration)  # from least squares to Cauchy
            for j in range(6):
                step[j] = 0.0
                for k in range(6):
                    hessian[j, k] = 1e-6 * (j == k)
            for i in range(costs.shape[1]):
                a, b = reference[index, i], current[index, i]
                point = transform_vector(rotation, (a[0] * a[2], a[1] * a[2], a[2]))
                point = add_vectors(point, translation)
                x, y = point[0] / point[2], point[1] / point[2]
                bearing, depth = 1.0 / _BEARING_SIGMA_RAD, 1.0 / _RELATIVE_DEPTH_SIGMA
                residuals = (
                    bearing * (b[0] - x),
                    bearing * (b[1] - y),
                    depth * (1 - point[2] / b[2]),
                )
                squared_norm = residuals[0] ** 2 + residuals[1] ** 2 + residuals[2] ** 2
                if iteration == _ITERATION_COUNT:
                    costs[index, i] = math.log(1.0 + squared_norm)
                    continue
                if math.isnan(squared_norm):
                    continue
                weight, bearing = 1.0 / (loss_scale + squared_norm), bearing / point[2]
                rows = (
                    (bearing, 0.0, -bearing * x),
                    (0.0, bearing, -bearing * y),
                    (0.0, 0.0, depth / b[2]),
                )
                for row in range(3):
                    jacobian[0], jacobian[1], jacobian[2] = rows[row]
                    jacobian[3], jacobian[4], jacobian[5] = cross(point, rows[row])
                    for j in range(6):
                        step[j] += weight * jacobian[j] * residuals[row]
                        for k in range(j + 1):
                            hessian[j, k] += weight * jacobian[j] * jacobian[k]
            if iteration < _ITERATION_COUNT and factor_cholesky(hessian, 6):
                solve_cholesky(hessian, step, 6)
                update = so3_exp((step[3], step[4], step[5]))
                rotation = multiply_matrices(update, rotation)
                translation = transform_vector(update, translation)
                translation = add_vectors(translation, (step[0], step[1], step[2]))


def warm_up() -> None:
    _compute_rigidity_costs(np.ones((1, 1, 3)), np.ones((1, 1, 3)), np.empty((1, 1)))
