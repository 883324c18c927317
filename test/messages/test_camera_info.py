import cv2
import numpy as np
import pytest

from ransac_perception.errors import InputError
from ransac_perception.geometry.se3 import make_pose_from_euler
from ransac_perception.messages import builders
from ransac_perception.messages.camera_info import compute_right_from_left, read_calibration

K = np.array([[500.0, 0, 320], [0, 510, 240], [0, 0, 1]])
D = np.array([-0.2, 0.05, 0.001, 0.0, 0.0])
RIGHT_FROM_LEFT = make_pose_from_euler((-0.12, 0.003, 0.002, 0.01, -0.02, 0.015))


def make_info(distortion=(), **options):
    return builders.make_camera_info(
        builders.make_header(0, "camera"), (640, 480), K, distortion, **options
    )


def make_calibrated_pair():
    """As camera_calibration writes it."""
    rotation, translation = RIGHT_FROM_LEFT[:3, :3].copy(), RIGHT_FROM_LEFT[:3, 3:].copy()
    left, right = make_info(D), make_info(D)
    left.r, right.r, left.p, right.p = cv2.stereoRectify(
        K, D, K, D, (640, 480), rotation, translation
    )[:4]
    return left, right


def compute_pair_pose(left, right, rectified=False, tf=None):
    return compute_right_from_left(*(read_calibration(i, rectified) for i in (left, right)), tf)[0]


def test_raw_images_get_the_true_pose_from_camera_info():
    np.testing.assert_allclose(
        compute_pair_pose(*make_calibrated_pair()), RIGHT_FROM_LEFT, atol=1e-9
    )


def test_rectified_images_get_the_projection_and_a_plain_baseline():
    left, right = make_calibrated_pair()
    camera = read_calibration(left, True).camera
    assert camera.is_pinhole
    np.testing.assert_allclose(camera.K, left.p[:, :3])
    expected = make_pose_from_euler((-np.linalg.norm(RIGHT_FROM_LEFT[:3, 3]), 0, 0, 0, 0, 0))
    np.testing.assert_allclose(compute_pair_pose(left, right, True), expected, atol=1e-9)
    right.p[0, 3] = 0
    np.testing.assert_allclose(
        compute_pair_pose(left, right, True, RIGHT_FROM_LEFT), expected, atol=1e-9
    )


@pytest.mark.parametrize("baseline", [0.0, 0.12])
def test_separately_calibrated_cameras_use_tf(baseline):
    pose = compute_pair_pose(make_info(D), make_info(D, baseline=baseline), tf=RIGHT_FROM_LEFT)
    np.testing.assert_allclose(pose, RIGHT_FROM_LEFT)


@pytest.mark.parametrize(
    ("left", "right", "expected_text"),
    [
        (make_info(), make_info(), "baseline is missing"),
        (make_info(), make_info(baseline=120), "P.3. of the right camera"),
        (make_info(), make_info(baseline=0.12 / 500), "P.3. of the right camera"),
    ],
)
def test_invalid_pair_raises_a_specific_error(left, right, expected_text):
    with pytest.raises(InputError, match=expected_text):
        compute_pair_pose(left, right, tf=np.eye(4))


@pytest.mark.parametrize("tf", [None, RIGHT_FROM_LEFT])
@pytest.mark.parametrize(("left_baseline", "right_baseline"), [(0.12, 0), (-0.12, 0), (0, -0.12)])
def test_baseline_is_accepted_on_either_camera_with_either_sign(left_baseline, right_baseline, tf):
    left, right = make_info(baseline=left_baseline), make_info(baseline=right_baseline)
    np.testing.assert_allclose(compute_pair_pose(left, right, tf=tf)[:3, 3], (-0.12, 0, 0))


def test_swapped_topics_are_refused_when_tf_agrees():
    with pytest.raises(InputError, match="swapped"):
        compute_pair_pose(make_info(baseline=0.12), make_info(), tf=np.linalg.inv(RIGHT_FROM_LEFT))


def test_binning_and_roi_move_the_pixels():
    cropped = make_info()
    cropped.binning_x = cropped.binning_y = 2
    vars(cropped.roi).update(x_offset=100, y_offset=40, width=400, height=300)
    camera = read_calibration(cropped, False).camera
    assert camera.size == (200, 150)
    # The first binned pixel sums columns 100 and 101, and rows 40 and 41.
    np.testing.assert_allclose(camera.unproject_pixels([[0, 0]]) @ K.T, [[100.5, 40.5, 1]])


@pytest.mark.parametrize("rectified", [False, True])
def test_k_alone_is_sufficient(rectified):
    info = make_info(model="")
    info.r, info.p = np.zeros(9), np.zeros(12)
    np.testing.assert_allclose(read_calibration(info, rectified).camera.K, K)
