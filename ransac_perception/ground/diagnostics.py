"""Check a scan's result against tf and against earlier scans, and report what is wrong."""

import math
from collections import deque
from typing import Any

from ransac_perception.diagnostics.codes import ground as codes
from ransac_perception.diagnostics.findings import Finding
from ransac_perception.estimation.ransac_state import CONFIDENT, TRIAL_CAP
from ransac_perception.ground.config import GroundConfig
from ransac_perception.ground.gravity_alignment import LevelFrame
from ransac_perception.ground.grid import SECTORS
from ransac_perception.ground.plane_fitting import Plane
from ransac_perception.ground.seed_plane import MAX_BASE_HEIGHT_M
from ransac_perception.ground.surface_cells import NEAR_FIELD_M

_MIN_COVERAGE = 0.05
_MIN_MIRRORED_FRACTION = 0.02  # of the ground's points
_MIN_MIRRORED_COUNT = 100
_BASELINE_SCANS = 10
_BASELINE_GAIN = 0.3
_HEIGHT_TOLERANCE_M = 0.15  # of tf, and of the plane where it is extrapolated to the base
_SURROUNDED_HEIGHT_TOLERANCE_M = 0.3
_MIN_SURROUNDED_FRACTION = 0.7  # of the directions; beyond an edge a surface has half of them
_TILT_SCANS = 20
_TILT_TOLERANCE = math.tan(math.radians(1.5))  # so that 2 degrees is reported despite noise


def check_search(report: Any) -> list[Finding]:
    """`report` is a `ScanReport`, here and below."""
    if report.stop == CONFIDENT:
        return []
    is_capped = report.stop == TRIAL_CAP
    finding_type = codes.REGIONS_PAST_TRIAL_CAP if is_capped else codes.REGIONS_PAST_DEADLINE
    return [finding_type.make_finding(region_count=report.unfitted_count)]


def check_visibility(report: Any) -> list[Finding]:
    findings = []
    if report.coverage < _MIN_COVERAGE:  # NaN if nothing is near
        findings.append(
            codes.LITTLE_GROUND.make_finding(coverage=report.coverage, range_m=NEAR_FIELD_M)
        )
    if report.void_count:
        direction = _describe_direction(report.void_sector, report.void_count)
        findings.append(codes.MISSING_GROUND.make_finding(range_m=report.void_range, **direction))
    if report.blocked_count:
        direction = _describe_direction(report.blocked_sector, report.blocked_count)
        findings.append(codes.BLOCKED_SECTOR.make_finding(**direction))
    if report.mirrored_count > max(
        _MIN_MIRRORED_COUNT, _MIN_MIRRORED_FRACTION * report.inlier_count
    ):
        findings.append(codes.MIRROR_IMAGE.make_finding(point_count=report.mirrored_count))
    return findings


def _describe_direction(sector: int, sector_count: int) -> dict[str, float]:
    return {
        "azimuth_deg": (sector + 0.5) * 360 / SECTORS - 180,
        "width_deg": sector_count * 360 / SECTORS,
    }


class SensorHeightMonitor:
    """Detects that another surface has replaced the floor, such as a table or a lower level.

    The baseline follows gradual changes, as of a legged robot's body, but never a jump.
    """

    def __init__(self) -> None:
        self.baseline = 0.0  # the floor's z above the base, or above the sensor if tf omits that
        self._scan_count = 0
        self._has_base = False

    def check_floor(self, report: Any, frame: LevelFrame, config: GroundConfig) -> list[Finding]:
        a, b, c = report.floor_a, report.floor_b, report.floor_c
        x, y, base_z = frame.base
        # A world frame's origin is not the sensor's, so the plane may have been fitted far from it.
        if self._has_base != (any(frame.base) and not math.isnan(base_z)):
            self.baseline, self._scan_count, self._has_base = 0.0, 0, not self._has_base
        reference_z = base_z if self._has_base else 0.0
        level = a * x + b * y + c - reference_z
        # A ramp that fills the view meets the floor between the base and its centroid.
        centroid_level = a * report.floor_x + b * report.floor_y + c - reference_z
        low, high = min(level, centroid_level), max(level, centroid_level)
        is_surrounded = report.floor_azimuth_fraction > _MIN_SURROUNDED_FRACTION
        tolerance = _SURROUNDED_HEIGHT_TOLERANCE_M if is_surrounded else config.limits.drop_height
        tolerance = max(tolerance, 0.1)
        is_continuous = low - tolerance < self.baseline < high + tolerance
        is_changed = self._scan_count >= _BASELINE_SCANS and not is_continuous
        if self._has_base:
            given = config.base_height
            min_level, max_level = (-given, -given) if given >= 0 else (-MAX_BASE_HEIGHT_M, 0.0)
            is_possible = (
                low < max_level + _HEIGHT_TOLERANCE_M
                and high > min_level - _HEIGHT_TOLERANCE_M * (given >= 0)
            )
            is_confirmed = abs(level - max_level) < config.limits.step_height / 2
            if not is_possible or (is_changed and not is_confirmed):
                if self._scan_count < _BASELINE_SCANS:
                    self.baseline, self._scan_count = max_level, 0
                is_floor = is_surrounded and level < self.baseline
                finding_type = codes.FLOOR_HEIGHT_MISMATCH if is_floor else codes.FLOOR_NOT_VISIBLE
                return [finding_type.make_finding(level=level, expected=self.baseline)]
        elif is_changed:
            return [codes.HEIGHT_CHANGED.make_finding(height=-level, baseline=-self.baseline)]
        if not (is_continuous and self._scan_count):
            self.baseline, self._scan_count = level, 0
        self.baseline += _BASELINE_GAIN * (min(max(self.baseline, low), high) - self.baseline)
        self._scan_count += 1
        return []


class TiltMonitor:
    """Detects a floor that stays tilted against the mounting, which bumps and ramps do not."""

    def __init__(self) -> None:
        self._slopes: deque[complex] = deque(maxlen=_TILT_SCANS)

    def check_floor(self, floor: Plane, slope_tolerance: float) -> list[Finding]:
        self._slopes.append(complex(floor[0], floor[1]))
        mean = sum(self._slopes) / len(self._slopes)
        if len(self._slopes) < _TILT_SCANS or abs(mean) < _TILT_TOLERANCE + slope_tolerance:
            return []
        if any(abs(slope - mean) > abs(mean) / 2 for slope in self._slopes):
            return []
        tilt_deg = math.degrees(math.atan(abs(mean)))
        return [codes.MOUNT_MOVED.make_finding(tilt_deg=tilt_deg, scan_count=_TILT_SCANS)]
