"""Detect images that are featureless, badly exposed, blurred or occluded."""

import math

import cv2
import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.jit import inline, kernel
from ransac_perception.jit.simd_float32 import WIDTH, Lanes, broadcast_scalar, load_lanes, sum_lanes
from ransac_perception.odometry.frontend.pyramid import get_level, get_level_size

_EDGE_RADIUS_PX = 4  # on level 1, to either side of an edge, to measure its full contrast
_SAMPLED_ROW_COUNT = 16
_TILE_GRID_SIDE = 4
_DIRECTIONS = np.array([(1, 0), (0, 1), (1, 1), (-1, 1)])
# The indices of the image metrics.
_MIN_EDGE_WIDTH = 0  # pixels, in the sharpest direction
_MAX_EDGE_WIDTH = 1
_LOG_COVERAGE = 2
_LOG_FOUND_FRACTION = 3
_FLOW_MAGNITUDE = 4
# The signed deviation from the baseline at which each of the first four metrics is degraded.
_TOLERANCES = np.array([1.3, 2.2, -0.5, -0.27])
# Added for each pixel of flow above the baseline, since motion blur is no fault while tracks hold.
_TOLERANCES_PER_FLOW_PX = np.array([0.08, 0.25, -0.005, -0.008])
_TOLERANCE_PER_DEVIATION = 3.0  # of the metric's mean deviation from its baseline
_IMMEDIATE_SEVERITY = 1.7  # in tolerances; a severity above 1 but below this needs two frames
_CLEARING_SEVERITY = 0.7
_BASELINE_FRAMES = 40  # the baseline's time constant; ten times longer during a warning
_MIN_CONTRAST = 1.0  # grey levels of standard deviation on the coarsest level
_DARK_GREY_LEVEL = 30
_BRIGHT_GREY_LEVEL = 200
_MIN_FEATURE_COUNT = 8  # too few to verify a pose
_MIN_FOUND_FRACTION = 0.25


def is_textureless(pyramid: np.ndarray) -> bool:
    """Whether the image holds only noise, which the coarsest level averages out."""
    return bool(cv2.meanStdDev(get_level(pyramid, len(pyramid) - 1))[1][0, 0] < _MIN_CONTRAST)


class ImageQualityMonitor:
    """Compares the metrics of each image with their running baseline."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._baseline = np.zeros(5)
        self._deviation = np.zeros(4)
        self._severity_threshold = _IMMEDIATE_SEVERITY

    def evaluate_image(
        self,
        pyramid: np.ndarray,
        feature_count: int,
        coverage: int,
        found_fraction: float,
        flow_magnitude: float,
    ) -> Finding | None:
        """A finding if the image is degraded. `coverage` counts the tiles that have a feature."""
        if feature_count < _MIN_FEATURE_COUNT:
            return codes.BLIND.make_finding(cause=_describe_exposure(pyramid))
        if math.isnan(found_fraction):
            return None
        if found_fraction < _MIN_FOUND_FRACTION:
            return codes.MOST_FEATURES_LOST.make_finding(fraction=found_fraction)
        sums = np.zeros((len(_DIRECTIONS), _TILE_GRID_SIDE**2, 2))
        edge_widths = _measure_edge_widths(pyramid, sums)
        metrics = *edge_widths, math.log(coverage), math.log(found_fraction), float(flow_magnitude)
        self._frame_count += 1
        severities = np.zeros(len(_TOLERANCES))
        severity = _compute_severities(metrics, self._baseline, self._deviation, severities)
        finding = None
        if self._frame_count == 1:
            self._deviation[:] = 0.0  # the baseline was empty
        elif severity > self._severity_threshold:
            finding = _classify_degradation(pyramid, metrics, self._baseline, severities)
            self._severity_threshold = _CLEARING_SEVERITY
        else:
            self._severity_threshold = 1.0 if severity > 1.0 else _IMMEDIATE_SEVERITY
        frames = 10 * _BASELINE_FRAMES if finding else min(self._frame_count, _BASELINE_FRAMES)
        self._baseline += (metrics - self._baseline) / frames
        return finding


@kernel
def _compute_severities(
    metrics: tuple, baseline: np.ndarray, deviation: np.ndarray, severities: np.ndarray
) -> float:
    """Store each metric's change in tolerances, and update `deviation`. Returns the maximum."""
    excess_flow = max(metrics[_FLOW_MAGNITUDE] - baseline[_FLOW_MAGNITUDE], 0.0)
    max_severity = -math.inf
    for k in range(len(severities)):
        change, sign = metrics[k] - baseline[k], math.copysign(1.0, _TOLERANCES[k])
        tolerance = _TOLERANCES[k] + _TOLERANCES_PER_FLOW_PX[k] * excess_flow
        severities[k] = change / (tolerance + sign * _TOLERANCE_PER_DEVIATION * deviation[k])
        max_severity = max(max_severity, severities[k])
        # Only improvements count, so that a slow degradation does not widen its own tolerance.
        deviation[k] += (max(-sign * change, 0.0) - deviation[k]) / _BASELINE_FRAMES
    return max_severity


def _classify_degradation(
    pyramid: np.ndarray, metrics: tuple[float, ...], baseline: np.ndarray, severities: np.ndarray
) -> Finding:
    change = metrics - baseline
    if max(severities[_MIN_EDGE_WIDTH], severities[_MAX_EDGE_WIDTH]) > _CLEARING_SEVERITY:
        width = metrics[_MAX_EDGE_WIDTH]
        return codes.BLURRED.make_finding(width=width, baseline=baseline[_MAX_EDGE_WIDTH])
    cause = _describe_exposure(pyramid)
    if severities[_LOG_COVERAGE] > _CLEARING_SEVERITY:
        return codes.FEW_FEATURES.make_finding(ratio=math.exp(change[_LOG_COVERAGE]), cause=cause)
    loss = -math.expm1(change[_LOG_FOUND_FRACTION])
    return codes.FEATURES_LOST.make_finding(loss=loss, cause=cause)


def _describe_exposure(pyramid: np.ndarray) -> str:
    """The likely cause of missing features and its remedy, by the mean grey level."""
    brightness = get_level(pyramid, len(pyramid) - 1).mean()
    if brightness < _DARK_GREY_LEVEL:
        return "the image is dark; uncover the lens, add light or raise the exposure"
    if brightness > _BRIGHT_GREY_LEVEL:
        return "the image is overexposed; shade the lens or lower the exposure"
    return "the lens may be covered or dirty, or face a bare surface; clean it or clear its view"


@inline
def _compute_fourth_power(lanes: Lanes) -> Lanes:
    return (lanes * lanes) * (lanes * lanes)


@kernel
def _measure_edge_widths(pyramid: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
    """The minimum and maximum over `_DIRECTIONS` of the edge width, in level-0 pixels.

    An edge of contrast h and width w adds h**4 / w**3 to the fourth powers of one-pixel
    differences, and h**4 to those of long differences. Fourth powers suppress noise.
    """
    (width, height), radius, grid = get_level_size(pyramid, 1), _EDGE_RADIUS_PX, _TILE_GRID_SIDE
    min_width, max_width = math.inf, 0.0
    for direction in range(len(_DIRECTIONS)):
        dx, dy = _DIRECTIONS[direction, 0], _DIRECTIONS[direction, 1]
        for row in range(_SAMPLED_ROW_COUNT):
            y = radius + row * (height - 2 * radius) // _SAMPLED_ROW_COUNT
            for x in range(radius, width - radius - WIDTH + 1, WIDTH):
                first = previous = load_lanes(pyramid, (1, y - radius * dy, x - radius * dx))
                short_sum = broadcast_scalar(0.0)
                for k in range(1 - _EDGE_RADIUS_PX, _EDGE_RADIUS_PX + 1):
                    current = load_lanes(pyramid, (1, y + k * dy, x + k * dx))
                    short_sum = short_sum + _compute_fourth_power(current - previous)
                    previous = current
                tile = row * grid // _SAMPLED_ROW_COUNT * grid + x * grid // width
                sums[direction, tile, 0] += sum_lanes(short_sum)
                sums[direction, tile, 1] += sum_lanes(_compute_fourth_power(previous - first))
        total = total_weight = 1e-9
        for tile in range(grid * grid):  # weighted by contrast, to discount textureless tiles
            short_total, long_total = sums[direction, tile, 0] + 1.0, sums[direction, tile, 1]
            total += long_total**0.25 * (long_total / short_total) ** (1 / 3)
            total_weight += long_total**0.25
        edge_width = 2 * math.hypot(dx, dy) * total / total_weight
        min_width, max_width = min(min_width, edge_width), max(max_width, edge_width)
    return min_width, max_width
