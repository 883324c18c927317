"""Track all features into the current image, and reacquire landmarks that re-enter it.

A few seed features are tracked first. A flow model fitted to them corrects the predictions of the
rest, so that most need only the finest pyramid levels.
"""

import math

import numpy as np

from ransac_perception.jit import inline, kernel, noinline
from ransac_perception.jit.stack_arrays import allocate_floats
from ransac_perception.odometry.frontend.affine_tracking import (
    MIN_CORRELATION,
    TrackingContext,
    match_lost_feature,
    match_previous_patch,
    track_feature,
    update_template,
)
from ransac_perception.odometry.frontend.corner_detection import is_valid_pixel
from ransac_perception.odometry.frontend.feature_store import (
    SCENE,
    SLOT_COUNT,
    FeatureRecord,
    FeatureStore,
)
from ransac_perception.odometry.frontend.flow_model import (
    RESIDUAL_COLUMN,
    SAMPLE_COLUMN_COUNT,
    FlowIntrinsics,
    fit_flow_model,
    make_flow_point,
    predict_flow,
    predict_similarity,
)
from ransac_perception.odometry.frontend.image_preprocessing import CameraPyramids
from ransac_perception.odometry.frontend.patch_alignment import (
    TRANSLATION_DOF,
    load_warp,
    make_translation_warp,
)
from ransac_perception.odometry.frontend.pyramidal_alignment import AlignmentOptions
from ransac_perception.odometry.observations import LandmarkPrediction

# The stages, which run in this order until `_MIN_TRACKED_FRACTION` of the features are tracked.
_PREDICT_STAGE = 0  # seeds are aligned from their predictions
_SEARCH_STAGE = 1  # seeds are searched for over a quarter of the image width
_REFIT_STAGE = 2  # the features tracked so far are the seeds
_MIN_TRACKED_FRACTION = 0.55
_SEED_COUNT = 20
_MAX_SEED_COUNT = 60  # in the later stages
_MIN_SEED_INLIERS = 4  # one more than the flow model's minimal sample
_MIN_PEAK_MARGIN = 0.02  # a seed on a horizontal edge correlates along the complete row
_SEED_THRESHOLD_PX = 6.0  # the residual of an inlier of the flow model
_PRECISE_SEED_THRESHOLD_PX = 2.0  # the residual that alignment on level 1 alone can remove
_MAX_RETRY_INTERVAL_FRAMES = 8
# The rows of the flow models.
_MOTION = 0  # flow from the previous frame
_CORRECTION = 1  # flow from the predicted pixels
_NO_PREDICTION = LandmarkPrediction(np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.eye(4))


class TrackPropagator:
    def __init__(self, workspace: np.ndarray, pyramids: CameraPyramids) -> None:
        K = pyramids.view.camera.K
        self._workspace, self._pyramids = workspace, pyramids
        self._intrinsics = FlowIntrinsics(float(K[0, 2]), float(K[1, 2]), float(K[0, 0]), 1.0)
        self._models = np.zeros((2, 6))
        self.flow_magnitude = 0.0  # the mean over the last frame's tracks, in pixels
        self.found_fraction = math.nan  # of the active features predicted inside the image

    def propagate_tracks(
        self,
        features: FeatureStore,
        valid_mask: np.ndarray,
        prediction: LandmarkPrediction | None,
        max_reacquired: int,
        interval_ratio: float,
    ) -> np.ndarray:
        """The slots of the features tracked into the current pyramid, oldest first.

        `interval_ratio` is the current frame interval over the previous one.
        """
        landmarks, pyramids = prediction or _NO_PREDICTION, self._pyramids
        records, active_slots = features.records, features.active_slots
        lost_ids = np.empty(len(landmarks.ids), np.int64)
        lost_count, mean_inverse_depth = _predict_features(
            records,
            active_slots,
            features.frame_index,
            self._models[_MOTION],
            interval_ratio,
            tuple(self._intrinsics),
            valid_mask,
            landmarks.ids,
            pyramids.view.to_raw(landmarks.pixels),
            landmarks.inverse_depth,
            landmarks.camera_from_map,
            lost_ids,
        )
        self._intrinsics = FlowIntrinsics(*self._intrinsics[:3], mean_inverse_depth)
        slots = active_slots.copy()
        if lost_count:
            lost_slots = np.sort(lost_ids[:lost_count])[:max_reacquired] % SLOT_COUNT
            slots = np.concatenate([slots, lost_slots])
        # Plain tuples, because Numba dispatches on a NamedTuple slowly.
        arrays = self._workspace, features.templates, pyramids.previous, pyramids.current
        count, self.found_fraction, self.flow_magnitude = _track_features(
            (*arrays, valid_mask),
            tuple(self._intrinsics),
            self._models,
            records,
            slots,
            len(active_slots),
            features.frame_index,
        )
        return np.sort(slots[:count]) % SLOT_COUNT


@kernel
def _predict_features(
    records: np.ndarray,
    active_slots: np.ndarray,
    frame_index: int,
    motion_model: np.ndarray,
    interval_ratio: float,
    intrinsic_values: tuple,
    valid_mask: np.ndarray,
    ids: np.ndarray,
    pixels: np.ndarray,
    inverse_depth: np.ndarray,
    camera_from_map: np.ndarray,
    lost_ids: np.ndarray,
) -> tuple[int, float]:
    """Predict each feature from its landmark, or else from its last flow.

    Fills `lost_ids` with the inactive features to search for. Returns their count and the mean
    inverse depth of the active ones.
    """
    intrinsics = FlowIntrinsics(*intrinsic_values)
    for slot in active_slots:
        feature = records[slot]
        x, y = feature["warp"][0], feature["warp"][1]
        du, dv = feature["flow"][0], feature["flow"][1]
        if math.isnan(du):
            point = make_flow_point(intrinsics, x, y, feature["inverse_depth"])
            du, dv = predict_flow(motion_model, point)
        feature["prediction"][0] = x + interval_ratio * du
        feature["prediction"][1] = y + interval_ratio * dv
        feature["retry_frame"] = -frame_index  # marks it as active
    lost_count = 0
    for i in range(len(ids)):
        feature = records[ids[i] % SLOT_COUNT]
        is_active = feature["retry_frame"] == -frame_index
        if feature["id"] != ids[i] or feature["retry_frame"] > frame_index:
            continue
        if is_active:
            if inverse_depth[i] <= 0.0 or feature["label"] != SCENE:
                continue
            feature["inverse_depth"] = inverse_depth[i]
        else:
            if not is_valid_pixel(valid_mask, pixels[i, 0], pixels[i, 1]):
                continue
            cosine = sine = 0.0
            for k in range(3):
                cosine += camera_from_map[0, k] * feature["camera_x_axis"][k]
                sine += camera_from_map[1, k] * feature["camera_x_axis"][k]
            scale = inverse_depth[i] / feature["inverse_depth"]
            scale = (scale if 0.3 < scale < 3.0 else 1.0) / (math.hypot(cosine, sine) + 1e-9)
            feature["similarity"][0], feature["similarity"][1] = scale * cosine, scale * sine
            lost_ids[lost_count], lost_count = ids[i], lost_count + 1
        feature["prediction"][0], feature["prediction"][1] = pixels[i, 0], pixels[i, 1]
    depth_count, total = 0, 0.0
    for slot in active_slots:
        if records[slot]["inverse_depth"] > 0.0:
            depth_count, total = depth_count + 1, total + records[slot]["inverse_depth"]
    return lost_count, total / depth_count if depth_count else 1.0


@kernel
def _track_features(
    arrays: tuple,
    intrinsic_values: tuple,
    models: np.ndarray,
    records: np.ndarray,
    slots: np.ndarray,
    active_count: int,
    frame_index: int,
) -> tuple[int, float, float]:
    """Overwrite `slots`, of which the first `active_count` are active, with the tracked ids.

    Returns their count, and the tracked fraction and mean flow magnitude of the active features.
    """
    workspace, templates, previous, current, valid_mask = arrays
    intrinsics = FlowIntrinsics(*intrinsic_values)
    context = TrackingContext(workspace, templates, previous, current, valid_mask, intrinsics)
    tracked_count = visible_count = 0
    for stage in range(_REFIT_STAGE + 1):
        if stage == _REFIT_STAGE and tracked_count < _SEED_COUNT // 2:
            break
        top_level, has_consensus = _update_flow_models(
            context, models, records, slots[:active_count], frame_index, stage
        )
        if not has_consensus and stage == _PREDICT_STAGE:
            continue
        tracked_count = visible_count = 0
        for i in range(active_count):
            feature = records[slots[i]]
            visible_count += feature["last_frame"] == frame_index or _track_active_feature(
                context, models, feature, top_level, frame_index
            )
            tracked_count += feature["last_frame"] == frame_index
        if tracked_count >= _MIN_TRACKED_FRACTION * visible_count > 0:
            break
    count, total_flow = 0, 0.0
    for i in range(len(slots)):
        feature = records[slots[i]]
        if i >= active_count:
            _reacquire_feature(context, models, feature, frame_index)
        if feature["last_frame"] == frame_index:
            if i < active_count:
                total_flow += math.hypot(feature["flow"][0], feature["flow"][1])
            update_template(context, feature)
            slots[count], count = feature["id"], count + 1
    return count, tracked_count / visible_count, total_flow / max(tracked_count, 1)


@noinline
def _track_active_feature(
    context: TrackingContext,
    models: np.ndarray,
    feature: FeatureRecord,
    top_level: int,
    frame_index: int,
) -> bool:
    """Track `feature` from its corrected prediction. False if that is outside the valid mask."""
    x, y = feature["warp"][0], feature["warp"][1]
    point = make_flow_point(context.intrinsics, x, y, feature["inverse_depth"])
    du, dv = predict_flow(models[_CORRECTION], point) if feature["label"] == SCENE else (0.0, 0.0)
    initial = make_translation_warp(feature["prediction"][0] + du, feature["prediction"][1] + dv)
    if not is_valid_pixel(context.valid_mask, initial.x, initial.y):
        return False
    similarity = predict_similarity(models[_MOTION], point, context.intrinsics.focal_length)
    if track_feature(context, feature, initial, similarity, top_level):
        feature["flow"][0], feature["flow"][1] = feature["warp"][0] - x, feature["warp"][1] - y
        feature["last_frame"] = frame_index
    return True


@inline
def _reacquire_feature(
    context: TrackingContext, models: np.ndarray, feature: FeatureRecord, frame_index: int
) -> None:
    """Search for an inactive `feature`, with a linear backoff after each failure."""
    x, y = feature["prediction"][0], feature["prediction"][1]
    point = make_flow_point(context.intrinsics, x, y, feature["inverse_depth"])
    du, dv = predict_flow(models[_CORRECTION], point)
    is_visible = is_valid_pixel(context.valid_mask, x + du, y + dv)
    if is_visible and match_lost_feature(context, feature, make_translation_warp(x + du, y + dv)):
        feature["last_frame"], feature["was_reacquired"] = frame_index, 1
        feature["anchor"][0] = feature["rest"][0] = feature["flow"][0] = math.nan
    interval = min(feature["failure_count"], _MAX_RETRY_INTERVAL_FRAMES)
    feature["retry_frame"] = frame_index + 1 + interval


@noinline
def _update_flow_models(
    context: TrackingContext,
    models: np.ndarray,
    records: np.ndarray,
    active_slots: np.ndarray,
    frame_index: int,
    stage: int,
) -> tuple[int, bool]:
    """Fit `models` to seed features.

    Returns the top pyramid level for the other features, and whether the seeds have a consensus.
    """
    samples = allocate_floats(2, _MAX_SEED_COUNT, SAMPLE_COLUMN_COUNT)
    estimates = allocate_floats(2, 6)
    attempt_count, count = _track_seed_features(
        context, samples, records, active_slots, frame_index, stage
    )
    for row in range(2):
        fit_flow_model(samples[row], count, estimates[row])
    inlier_count = precise_count = 0
    for i in range(count):
        residual = samples[_CORRECTION, i, RESIDUAL_COLUMN]
        inlier_count += min(samples[_MOTION, i, RESIDUAL_COLUMN], residual) < _SEED_THRESHOLD_PX
        precise_count += residual < _PRECISE_SEED_THRESHOLD_PX
    has_model = inlier_count >= _MIN_SEED_INLIERS
    if has_model or stage == _PREDICT_STAGE:
        for k in range(12):
            models[k // 6, k % 6] = estimates[k // 6, k % 6] if has_model else 0.0
    if not has_model:
        return len(context.current) - 1, False
    is_precise = stage == _PREDICT_STAGE and precise_count > 0.75 * attempt_count
    return 1 if is_precise else 2, inlier_count > 0.45 * attempt_count


@inline
def _track_seed_features(
    context: TrackingContext,
    samples: np.ndarray,
    records: np.ndarray,
    active_slots: np.ndarray,
    frame_index: int,
    stage: int,
) -> tuple[int, int]:
    """Fill `samples` for both flow models. Returns the counts of attempted and matched seeds."""
    radius = context.current.shape[2] / 4 if stage == _SEARCH_STAGE else 0.0
    top_level = max(len(context.current) - 1 - stage, 2)
    options = AlignmentOptions(top_level, 1, TRANSLATION_DOF, radius, radius)
    stride = len(active_slots) // (_SEED_COUNT if stage == _PREDICT_STAGE else _MAX_SEED_COUNT) + 1
    attempt_count = count = 0
    for i in range(0, len(active_slots), stride):
        feature = records[active_slots[i]]
        warp = load_warp(feature["warp"])
        predicted = make_translation_warp(feature["prediction"][0], feature["prediction"][1])
        is_tracked = feature["last_frame"] == frame_index
        if feature["label"] != SCENE or is_tracked != (stage == _REFIT_STAGE):
            continue
        if stage == _REFIT_STAGE:
            source = make_translation_warp(warp.x - feature["flow"][0], warp.y - feature["flow"][1])
        elif stage == _PREDICT_STAGE and not is_valid_pixel(
            context.valid_mask, predicted.x, predicted.y
        ):
            continue
        else:
            source = make_translation_warp(warp.x, warp.y)
            initial = source if radius else predicted
            warp, correlation, peak_margin = match_previous_patch(context, source, initial, options)
            if correlation < MIN_CORRELATION or (radius and peak_margin < _MIN_PEAK_MARGIN):
                attempt_count += 1
                continue
        for row in range(2):
            sample, start = samples[row, count], source if row == _MOTION else predicted
            sample[0], sample[1], sample[2] = make_flow_point(
                context.intrinsics, source.x, source.y, feature["inverse_depth"]
            )
            sample[3], sample[4] = warp.x - start.x, warp.y - start.y
        attempt_count, count = attempt_count + 1, count + 1
    return attempt_count, count
