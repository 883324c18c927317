import cv2
import numpy as np
import pytest

from ransac_perception.geometry.camera import Camera, PinholeView, rectify_stereo

K = np.array([[420.0, 0, 322], [0, 415, 236], [0, 0, 1]])
LENS_MODELS = [
    ("plumb_bob", [-0.28, 0.07, 2e-4, -1e-4, 0.0]),
    ("rational_polynomial", [0.5, -0.1, 1e-3, 2e-3, 0.02, 0.8, -0.05, 0.01]),
    ("equidistant", [-0.02, 0.01, -0.004, 0.001]),
    ("fisheye", [0.0, 0.0, 0.0, 0.0]),
]


def make_visible_points(count=200):
    rng = np.random.default_rng(0)
    return rng.uniform([-0.7, -0.5, 1], [0.7, 0.5, 1], (count, 3)) * rng.uniform(1, 9, (count, 1))


def make_pose(rotation, translation):
    return np.block([[cv2.Rodrigues(np.array(rotation))[0], np.c_[translation]], [0, 0, 0, 1]])


@pytest.mark.parametrize(("model", "distortion"), LENS_MODELS)
def test_projection_agrees_with_opencv_and_rays_invert_it(model, distortion):
    camera, points = Camera(K, distortion, model), make_visible_points()
    project = cv2.fisheye.projectPoints if len(distortion) == 4 else cv2.projectPoints
    expected = project(points[None], np.zeros(3), np.zeros(3), K, np.array(distortion))[0]
    pixels = camera.project_points(points)
    np.testing.assert_allclose(pixels, expected.reshape(-1, 2), atol=1e-6)
    np.testing.assert_allclose(camera.unproject_pixels(pixels) * points[:, 2:], points, atol=1e-6)


def test_points_behind_the_camera_or_outside_the_monotonic_range_project_to_nan():
    camera = Camera(K, [-0.3, 0, 0, 0])
    assert np.isnan(camera.project_points([[0, 0, -1], [1.7, 0, 1], [2.1, 0, 1]])).all()
    assert np.isnan(PinholeView(camera, K).to_ideal([[5000, 236]])).all()


@pytest.mark.parametrize("translation", [[-0.1, 0.002, 0.004], [0.0, -0.1, 0.0], [0.1, 0.0, 0.0]])
def test_rectified_rows_agree_and_disparity_gives_depth(translation):
    left, right = (
        Camera(K, LENS_MODELS[0][1]),
        Camera(K * [[1.02], [1.01], [1]], *LENS_MODELS[2][::-1]),
    )
    right_from_left, points = make_pose([0.02, -0.04, 0.01], translation), make_visible_points()
    left_view, right_view, baseline = rectify_stereo(left, right, right_from_left)
    a = left_view.to_ideal(left.project_points(points))
    in_right = points @ right_from_left[:3, :3].T + right_from_left[:3, 3]
    b = right_view.to_ideal(right.project_points(in_right))
    np.testing.assert_allclose(a[:, 1], b[:, 1], atol=1e-5)
    depth = left_view.K[0, 0] * baseline / (a[:, 0] - b[:, 0])
    np.testing.assert_allclose(depth, points @ left_view.rotation[2], rtol=1e-5)


@pytest.mark.parametrize(
    ("construct", "expected_text"),
    [
        (lambda: Camera(np.zeros(9)), "not calibrated"),
        (lambda: Camera(1e9 * K), "not a camera matrix"),
        (lambda: Camera(K, size=(60_000, 0)), "size"),
        (lambda: Camera(np.eye(2)), "K must be"),
        (lambda: Camera(K, [0.1], "unknown"), "'unknown'"),
        (lambda: Camera(K, [0.1] * 5, "equidistant"), "up to 4"),
        (lambda: rectify_stereo(Camera(K), Camera(K), np.eye(4)), "baseline is zero"),
        (lambda: rectify_stereo(Camera(K), Camera(K), 2 * np.eye(4)), "rigid"),
        (
            lambda: rectify_stereo(Camera(K), Camera(K), make_pose([0.0, 0, 0], [0, 0, 1])),
            "side by side",
        ),
    ],
)
def test_bad_calibrations_raise_a_specific_error(construct, expected_text):
    with pytest.raises(ValueError, match=expected_text):
        construct()
