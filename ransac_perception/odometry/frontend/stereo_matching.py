"""Match features in the right image of a rectified pair, and diagnose faults of the pair."""

import math
from typing import NamedTuple

import numpy as np

from ransac_perception.diagnostics.codes import camera as codes
from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.jit import kernel
from ransac_perception.odometry.frontend.feature_store import FeatureStore
from ransac_perception.odometry.frontend.image_preprocessing import CameraPyramids
from ransac_perception.odometry.frontend.patch_alignment import (
    SLANT_DOF,
    Warp,
    make_translation_warp,
)
from ransac_perception.odometry.frontend.periodic_matching import (
    CONTEXT_LEVEL,
    resolve_periodic_matches,
)
from ransac_perception.odometry.frontend.pyramid import build_levels
from ransac_perception.odometry.frontend.pyramidal_alignment import (
    NO_SLOT,
    AlignmentOptions,
    match_patch,
)
from ransac_perception.odometry.frontend.stereo_timing import StereoDelayEstimator

_RIGHT_LEVEL_COUNT = 2  # rows are searched on level 1 and refined on level 0
_MIN_CORRELATION = 0.85
_MIN_PEAK_MARGIN = 0.04
# Sampling phase alone separates the peaks of a periodic texture by up to this much.
_AMBIGUOUS_PEAK_MARGIN = 0.15
_PERIODIC_SCENE_FRACTION = 0.65  # of the features are ambiguous; natural scenes reach 0.55
_MIN_DELAY_EFFECT_PX = 0.1  # below it, the exposure delay is not compensated
_MAX_COMPENSATED_DELAY = 0.35  # frame intervals; the flow is not linear over more
_MAX_PREDICTION_ERROR_PX = 2.0  # further from the predicted disparity, the row is searched
_MIN_DISPARITY_PX = -3.0  # distant points under a small calibration error
_MAX_VERTICAL_DISPARITY_PX = 1.0
_MIN_FEATURE_COUNT = 12  # for a diagnosis
_MIN_MATCHED_FRACTION = 0.35  # below it, a probe searches a wider range for the cause
_PROBE_FEATURE_COUNT = 24
_PROBE_VERTICAL_RADIUS_PX = 24.0
_PROBE_INTERVAL_FRAMES = 20
_PROBE_REWEIGHTING_COUNT = 5
_MIN_PROBE_FRACTION = 0.5  # of the probes must match for a diagnosis
_STRONG_PROBE_FRACTION = 0.65


class SearchRange(NamedTuple):
    min_disparity: float
    max_disparity: float
    vertical_radius: float


class StereoMatcher:
    def __init__(
        self,
        workspace: np.ndarray,
        left: CameraPyramids,
        right: CameraPyramids,
        focal_baseline: float,
    ) -> None:
        self._workspace, self._left, self._right = workspace, left, right
        self._focal_baseline = float(focal_baseline)
        self._probe_finding: Finding | None = None
        self._unmatched_frame_count = 0
        self._was_unresolvable = self._has_matched = False
        self._timing = StereoDelayEstimator(*left.current.shape[:0:-1])
        self.vertical_disparity = math.nan  # the median magnitude in the last frame, in pixels

    def measure_disparities(
        self, features: FeatureStore, min_depth: float, stamp_delay: float, flow_magnitude: float
    ) -> tuple[np.ndarray, Finding | None]:
        """The active features' disparities: NaN if unmatched, and all NaN if the pair is faulty.

        The right stamp is `stamp_delay` frame intervals after the left one.
        """
        slots, records = features.active_slots, features.records
        build_levels(self._right.current, _RIGHT_LEVEL_COUNT)
        max_disparity = min(self._focal_baseline / min_depth, self._left.current.shape[2] / 4)
        search_range = SearchRange(_MIN_DISPARITY_PX, max_disparity, 0.0)
        delay = self._timing.predict_delay(stamp_delay) if self._timing.has_evidence else 0.0
        offsets = self._match_features(features, slots, search_range, delay)
        ambiguous_count = self._disambiguate_matches(features, search_range, offsets)
        self._timing.add_matches(records, slots, offsets, stamp_delay)
        delay = self._timing.predict_delay(stamp_delay)
        matched_count = np.count_nonzero(offsets[:, 0] > -math.inf)
        if abs(delay) * flow_magnitude > _MIN_DELAY_EFFECT_PX:
            offsets += delay * records["flow"][slots]  # NaN for a new feature
        matched = offsets[offsets[:, 0] > -math.inf]
        self.vertical_disparity = _compute_median(np.abs(matched[:, 1]))
        finding = None
        if abs(delay) > _MAX_COMPENSATED_DELAY and abs(delay) * flow_magnitude > 1.0:
            finding = codes.STEREO_UNSYNCHRONIZED.make_finding(delay=delay)
        elif len(slots) < _MIN_FEATURE_COUNT:
            pass
        elif self._are_images_equal():
            finding = codes.SAME_IMAGE.make_finding()
        elif matched_count >= _MIN_MATCHED_FRACTION * len(slots):
            self._unmatched_frame_count, finding = (
                0,
                _check_offsets(matched, self.vertical_disparity),
            )
            self._has_matched |= finding is None
        elif ambiguous_count > _MIN_MATCHED_FRACTION * len(slots):
            if matched_count < _MIN_FEATURE_COUNT:
                finding = codes.PERIODIC_TEXTURE.make_finding(
                    ambiguous_count=ambiguous_count, feature_count=len(slots)
                )
        else:
            self._probe_pair(features, max_disparity, stamp_delay)
            finding = self._probe_finding or codes.STEREO_UNMATCHED.make_finding(
                matched_count=matched_count, feature_count=len(slots)
            )
        vertical_errors = np.abs(offsets[:, 1] - _compute_median(matched[:, 1]))
        is_valid = vertical_errors < _MAX_VERTICAL_DISPARITY_PX
        if finding and (finding.level == Level.ERROR or finding is self._probe_finding):
            is_valid[:] = False
        disparities = np.where(is_valid, offsets[:, 0], np.nan)
        records["inverse_depth"][slots] = disparities / self._focal_baseline
        return disparities, finding

    def _are_images_equal(self) -> bool:
        left, right = self._left.current[0], self._right.current[0]
        return np.array_equal(left[8:64:16], right[8:64:16]) and np.array_equal(left, right)

    def _disambiguate_matches(
        self, features: FeatureStore, search_range: SearchRange, offsets: np.ndarray
    ) -> int:
        """In a periodic scene, verify or discard the ambiguous `offsets`; count those discarded."""
        slots, records = features.active_slots, features.records
        if np.count_nonzero(records["is_ambiguous"][slots]) <= _PERIODIC_SCENE_FRACTION * len(
            slots
        ):
            return 0
        pending = np.flatnonzero(records["is_disambiguated"][slots] == 0)
        offsets[pending] = np.nan
        indices = pending
        if len(pending) == len(slots) and self._was_unresolvable:  # a sample bounds the cost
            indices = pending[:: len(pending) // _PROBE_FEATURE_COUNT + 1]
        build_levels(self._right.current, CONTEXT_LEVEL + 1)
        results = resolve_periodic_matches(
            self._workspace,
            (self._left.current, self._right.current),
            records,
            slots[indices],
            (search_range.min_disparity, search_range.max_disparity),
        )
        is_distinct = np.isfinite(results[:, 0])
        resolved_count = len(slots) - len(pending) + int(np.count_nonzero(is_distinct))
        tested_count = len(slots) - len(pending) + len(indices)
        self._was_unresolvable = resolved_count < _MIN_MATCHED_FRACTION * tested_count
        if self._was_unresolvable:  # so few are distinct by chance
            return len(pending)
        offsets[indices] = results
        records["is_disambiguated"][slots[indices]] = is_distinct
        return len(slots) - resolved_count

    def _probe_pair(self, features: FeatureStore, max_disparity: float, stamp_delay: float) -> None:
        """Periodically search for a few features on both sides and off their rows."""
        # The second probe is the first in which the features have a flow.
        if self._unmatched_frame_count % _PROBE_INTERVAL_FRAMES < 2:
            slots = features.active_slots
            probes = slots[:: len(slots) // _PROBE_FEATURE_COUNT + 1].copy()
            search_range = SearchRange(-max_disparity, max_disparity, _PROBE_VERTICAL_RADIUS_PX)
            offsets = self._match_features(features, probes, search_range, 0.0)
            matched = offsets[offsets[:, 0] > -math.inf]
            # Dirt and blur give chance matches, which must not overrule a pair that has worked.
            min_fraction = _STRONG_PROBE_FRACTION if self._has_matched else _MIN_PROBE_FRACTION
            self._probe_finding = None
            if len(matched) >= min_fraction * len(probes):
                vertical_disparity = _compute_median(np.abs(matched[:, 1]))
                self._probe_finding = _check_offsets(matched, vertical_disparity)
                self._timing.reset()
                for _ in range(_PROBE_REWEIGHTING_COUNT):
                    self._timing.add_matches(features.records, probes, offsets, stamp_delay)
            is_swapped = self._probe_finding and self._probe_finding.code == codes.SWAPPED.code
            if is_swapped and self._has_matched:
                self._probe_finding = None
        self._unmatched_frame_count += 1

    def _match_features(
        self, features: FeatureStore, slots: np.ndarray, search_range: SearchRange, delay: float
    ) -> np.ndarray:
        """Each feature's left pixel minus its right pixel, (N, 2); NaN if it is unmatched."""
        offsets = np.empty((len(slots), 2))
        _match_along_rows(
            self._workspace,
            self._left.current,
            self._right.current,
            features.records,
            slots,
            self._focal_baseline,
            *search_range,
            delay,
            offsets,
        )
        return offsets


@kernel
def _match_along_rows(
    workspace: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    records: np.ndarray,
    slots: np.ndarray,
    focal_baseline: float,
    min_disparity: float,
    max_disparity: float,
    vertical_radius: float,
    delay: float,
    offsets: np.ndarray,
) -> None:
    """Align from the predicted disparity and slant, and search the row if that fails.

    The right image is exposed `delay` frame intervals after the left one.
    """
    for i in range(len(slots)):
        feature = records[slots[i]]
        x, y, slant = feature["warp"][0], feature["warp"][1], feature["slant"]
        source = make_translation_warp(x, y)
        offsets[i, 0] = offsets[i, 1] = math.nan
        du = dv = 0.0
        if not math.isnan(feature["flow"][0]):
            du, dv = delay * feature["flow"][0], delay * feature["flow"][1]
        for is_search in range(2):
            predicted_x = x + du - focal_baseline * feature["inverse_depth"]
            initial = Warp(predicted_x, y + dv, slant[0], slant[1], 0.0, 1.0)
            if is_search:
                initial = make_translation_warp(
                    x + du - (min_disparity + max_disparity) / 2, y + dv
                )
            if math.isnan(initial.x):
                continue
            radius = is_search * (max_disparity - min_disparity) / 2
            options = AlignmentOptions(is_search, 0, SLANT_DOF, radius, vertical_radius)
            match = match_patch(workspace, left, NO_SLOT, source, right, initial, options)
            warp = match.warp
            if is_search:
                is_unique = match.peak_margin > _MIN_PEAK_MARGIN
                has_peaks = match.correlation > _MIN_CORRELATION
                feature["is_ambiguous"] = has_peaks and match.peak_margin < _AMBIGUOUS_PEAK_MARGIN
                feature["is_disambiguated"] = 0
            else:
                is_unique = abs(warp.x - initial.x) < _MAX_PREDICTION_ERROR_PX
            is_in_range = x + du - warp.x > min_disparity
            if match.correlation > _MIN_CORRELATION and is_unique and is_in_range:
                offsets[i, 0], offsets[i, 1] = x - warp.x, y - warp.y
                slant[0], slant[1] = warp.a, warp.b
                break


def _compute_median(values: np.ndarray) -> float:
    """The upper median, several times faster than `np.median`; 0 for an empty array."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2]) if len(values) else 0.0


def _check_offsets(offsets: np.ndarray, vertical_disparity: float) -> Finding | None:
    """A finding if the left-minus-right `offsets` (N, 2) are negative or not horizontal."""
    if (disparity := _compute_median(offsets[:, 0])) < -1.0:
        return codes.SWAPPED.make_finding(disparity=disparity)
    if vertical_disparity > _MAX_VERTICAL_DISPARITY_PX:
        return codes.VERTICAL_DISPARITY.make_finding(disparity=vertical_disparity)
    return None
