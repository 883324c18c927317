"""The peers of the estimators behind one calling convention.

All get the same threshold, confidence and cap, one thread and no minimum number of trials.
Each takes a scene's data and returns a model in the form that `estimator_scenes` uses, or None.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import open3d
import poselib
import pycolmap
import pysuperansac
from skimage import measure
from sklearn import linear_model

CONFIDENCE = 0.99
MAX_TRIALS = 10_000


def make_calls(model: str, threshold: float, data: tuple) -> dict[str, Callable[[], Any]]:
    """The calls to time, by name. Their arguments are prepared outside the timing."""
    return _CALL_MAKERS[model](threshold, *data)


def _make_poselib_options(threshold: float) -> dict:
    return {
        "max_reproj_error": threshold,
        "max_epipolar_error": threshold,
        "success_prob": CONFIDENCE,
        "max_iterations": MAX_TRIALS,
        "min_iterations": 0,
        "dyn_num_trials_mult": 1.0,
    }


def _make_colmap_options(threshold: float) -> Any:
    return pycolmap.RANSACOptions(
        max_error=threshold,
        confidence=CONFIDENCE,
        dyn_num_trials_multiplier=1.0,
        min_num_trials=0,
        max_num_trials=MAX_TRIALS,
        random_seed=0,
    )


def _make_superansac_options(threshold: float) -> Any:
    options = pysuperansac.RANSACSettings()
    options.inlier_threshold, options.confidence = threshold, CONFIDENCE
    options.min_iterations, options.max_iterations = 0, MAX_TRIALS
    options.sampler = pysuperansac.SamplerType.Uniform
    return options


def _make_cameras(K: np.ndarray) -> tuple[Any, Any]:
    parameters, width, height = (
        [K[0, 0], K[1, 1], K[0, 2], K[1, 2]],
        *np.int_(2 * K[:2, 2]).tolist(),
    )
    colmap = pycolmap.Camera(model="PINHOLE", width=width, height=height, params=parameters)
    return poselib.Camera("PINHOLE", parameters, width, height), colmap


def _compute_image_sizes(x0: np.ndarray, x1: np.ndarray) -> list[float]:
    return [*x0.max(axis=0) + 1, *x1.max(axis=0) + 1]


def _convert_poselib_pose(result: tuple) -> tuple:
    return result[0].R, result[0].t


def _convert_colmap_pose(result: Any, key: str) -> Any:
    return result and (result[key].rotation.matrix(), result[key].translation)


def _make_homography_calls(threshold: float, x0: np.ndarray, x1: np.ndarray) -> dict:
    poselib_options, colmap, superansac_options = (
        _make_poselib_options(threshold),
        _make_colmap_options(threshold),
        _make_superansac_options(threshold),
    )
    matches, sizes = np.hstack([x0, x1]), _compute_image_sizes(x0, x1)

    def make_opencv_call(method: int) -> Callable[[], Any]:
        return lambda: cv2.findHomography(x0, x1, method, threshold, None, MAX_TRIALS, CONFIDENCE)[
            0
        ]

    return {
        "RHO": make_opencv_call(cv2.RHO),
        "USAC_FAST": make_opencv_call(cv2.USAC_FAST),
        "USAC_MAGSAC": make_opencv_call(cv2.USAC_MAGSAC),
        "PoseLib": lambda: poselib.estimate_homography(x0, x1, poselib_options)[0],
        "COLMAP": lambda: (pycolmap.estimate_homography_matrix(x0, x1, colmap) or {}).get("H"),
        "SupeRANSAC": lambda: pysuperansac.estimateHomography(
            matches, sizes, config=superansac_options
        )[0],
    }


def _make_fundamental_calls(threshold: float, x0: np.ndarray, x1: np.ndarray) -> dict:
    poselib_options, colmap, superansac_options = (
        _make_poselib_options(threshold),
        _make_colmap_options(threshold),
        _make_superansac_options(threshold),
    )
    matches, sizes = np.hstack([x0, x1]), _compute_image_sizes(x0, x1)

    def make_opencv_call(method: int) -> Callable[[], Any]:
        return lambda: cv2.findFundamentalMat(x0, x1, method, threshold, CONFIDENCE, MAX_TRIALS)[0]

    return {
        "USAC_FAST": make_opencv_call(cv2.USAC_FAST),
        "USAC_MAGSAC": make_opencv_call(cv2.USAC_MAGSAC),
        "PoseLib": lambda: poselib.estimate_fundamental(x0, x1, poselib_options)[0],
        "COLMAP": lambda: (pycolmap.estimate_fundamental_matrix(x0, x1, colmap) or {}).get("F"),
        "SupeRANSAC": lambda: pysuperansac.estimateFundamentalMatrix(
            matches, sizes, config=superansac_options
        )[0],
    }


def _make_essential_calls(threshold: float, x0: np.ndarray, x1: np.ndarray, K: np.ndarray) -> dict:
    """OpenCV and SupeRANSAC return only the matrix, so their time excludes its decomposition."""
    poselib_options, colmap, superansac_options = (
        _make_poselib_options(threshold),
        _make_colmap_options(threshold),
        _make_superansac_options(threshold),
    )
    matches, sizes, (camera, colmap_camera) = (
        np.hstack([x0, x1]),
        _compute_image_sizes(x0, x1),
        _make_cameras(K),
    )

    def make_opencv_call(method: int) -> Callable[[], Any]:
        return lambda: cv2.findEssentialMat(x0, x1, K, method, CONFIDENCE, threshold, MAX_TRIALS)[0]

    return {
        "USAC_FAST": make_opencv_call(cv2.USAC_FAST),
        "USAC_MAGSAC": make_opencv_call(cv2.USAC_MAGSAC),
        "PoseLib": lambda: _convert_poselib_pose(
            poselib.estimate_relative_pose(x0, x1, camera, camera, poselib_options)
        ),
        "COLMAP": lambda: _convert_colmap_pose(
            pycolmap.estimate_essential_matrix(x0, x1, colmap_camera, colmap_camera, colmap),
            "cam2_from_cam1",
        ),
        "SupeRANSAC": lambda: pysuperansac.estimateEssentialMatrix(
            matches, K, K, sizes, config=superansac_options
        )[0],
    }


def _make_absolute_pose_calls(
    threshold: float, x: np.ndarray, X: np.ndarray, K: np.ndarray
) -> dict:
    poselib_options, superansac_options = (
        _make_poselib_options(threshold),
        _make_superansac_options(threshold),
    )
    colmap = pycolmap.AbsolutePoseEstimationOptions(ransac=_make_colmap_options(threshold))
    matches, (camera, colmap_camera) = np.hstack([x, X]), _make_cameras(K)
    box, camera_type = [*x.max(axis=0), *np.ptp(X, axis=0)], pysuperansac.CameraType.SimplePinhole

    def run_ap3p() -> Any:
        has_pose, rotation_vector, translation, _ = cv2.solvePnPRansac(
            X,
            x,
            K,
            None,
            None,
            None,
            False,
            MAX_TRIALS,
            threshold,
            CONFIDENCE,
            None,
            cv2.SOLVEPNP_AP3P,
        )
        return (cv2.Rodrigues(rotation_vector)[0], translation) if has_pose else None

    return {
        "AP3P": run_ap3p,
        "PoseLib": lambda: _convert_poselib_pose(
            poselib.estimate_absolute_pose(x, X, camera, poselib_options)
        ),
        "COLMAP": lambda: _convert_colmap_pose(
            pycolmap.estimate_and_refine_absolute_pose(x, X, colmap_camera, colmap),
            "cam_from_world",
        ),
        "SupeRANSAC": lambda: pysuperansac.estimateAbsolutePose(
            matches, camera_type, [K[0, 0], *K[:2, 2]], box, config=superansac_options
        )[:2],
    }


def _make_affine_calls(threshold: float, x0: np.ndarray, x1: np.ndarray) -> dict:
    def make_opencv_call(method: int) -> Callable[[], Any]:
        return lambda: cv2.estimateAffine2D(
            x0, x1, None, method, threshold, MAX_TRIALS, CONFIDENCE
        )[0]

    return {"OpenCV": make_opencv_call(cv2.RANSAC), "USAC_FAST": make_opencv_call(cv2.USAC_FAST)}


def _make_similarity_calls(threshold: float, a: np.ndarray, b: np.ndarray) -> dict:
    def run_opencv() -> tuple:
        matrix = cv2.estimateAffinePartial2D(
            a, b, None, cv2.RANSAC, threshold, MAX_TRIALS, CONFIDENCE
        )[0]
        return 1.0, matrix[:, :2], matrix[:, 2]

    return {"OpenCV": run_opencv}


def _make_cloud(points: np.ndarray) -> Any:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))


def _make_rigid_calls(threshold: float, a: np.ndarray, b: np.ndarray) -> dict:
    registration, clouds = open3d.pipelines.registration, (_make_cloud(a), _make_cloud(b))
    pairs = open3d.utility.Vector2iVector(np.column_stack([np.arange(len(a))] * 2))
    checkers = [
        registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        registration.CorrespondenceCheckerBasedOnDistance(threshold),
    ]
    criteria = registration.RANSACConvergenceCriteria(MAX_TRIALS, CONFIDENCE)

    def run_open3d() -> tuple:
        pose = registration.registration_ransac_based_on_correspondence(
            *clouds, pairs, threshold, checkers=checkers, criteria=criteria
        ).transformation
        return pose[:3, :3], pose[:3, 3]

    return {"Open3D": run_open3d}


def _make_plane_calls(threshold: float, points: np.ndarray) -> dict:
    cloud = _make_cloud(points)
    return {
        "Open3D": lambda: np.split(
            cloud.segment_plane(threshold, 3, MAX_TRIALS, CONFIDENCE)[0], [3]
        )
    }


def _make_regression_calls(threshold: float, X: np.ndarray, y: np.ndarray) -> dict:
    regressor = linear_model.RANSACRegressor(
        residual_threshold=threshold, max_trials=MAX_TRIALS, random_state=0
    )

    def run_sklearn() -> tuple:
        estimator = regressor.fit(X, y.ravel()).estimator_
        return estimator.coef_, estimator.intercept_

    return {"RANSACRegressor": run_sklearn}


def make_skimage_call(
    rows: np.ndarray, fit: Callable, residual: Callable, sample_size: int, threshold: float
) -> Callable[[], Any]:
    """`skimage.measure.ransac` on the two functions that `estimate_model` takes."""

    class FunctionModel:
        def __init__(self, model: Any) -> None:
            self.model = model

        @classmethod
        def from_estimate(cls, *data: np.ndarray) -> Any:
            return None if (model := fit(*data)) is None else cls(model)

        def residuals(self, *data: np.ndarray) -> np.ndarray:
            return residual(self.model, *data)

    options = {"max_trials": MAX_TRIALS, "stop_probability": CONFIDENCE, "rng": 0}
    return lambda: measure.ransac(rows, FunctionModel, sample_size, threshold, **options)[0]


def make_variant_calls(variant: str, threshold: float, x0: np.ndarray, x1: np.ndarray) -> dict:
    """OpenCV's implementation of a published variant. PROSAC needs the best matches first."""
    if variant == "DEGENSAC":
        return {
            "USAC_DEFAULT": lambda: cv2.findFundamentalMat(
                x0, x1, cv2.USAC_DEFAULT, threshold, CONFIDENCE, MAX_TRIALS
            )[0]
        }
    name = {
        "MAGSAC++": "USAC_MAGSAC",
        "LMedS": "LMEDS",
        "PROSAC": "USAC_PROSAC",
        "SPRT": "USAC_DEFAULT",
    }[variant]
    return {
        name: lambda: cv2.findHomography(
            x0, x1, getattr(cv2, name), threshold, None, MAX_TRIALS, CONFIDENCE
        )[0]
    }


_CALL_MAKERS: dict[str, Callable[..., dict]] = {
    "essential": _make_essential_calls,
    "absolute_pose": _make_absolute_pose_calls,
    "homography": _make_homography_calls,
    "fundamental": _make_fundamental_calls,
    "affine": _make_affine_calls,
    "similarity_2d": _make_similarity_calls,
    "rigid": _make_rigid_calls,
    "plane": _make_plane_calls,
    "regression": _make_regression_calls,
}
