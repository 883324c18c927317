import numpy as np
import pytest

from ransac_perception.geometry import trajectory_metrics
from ransac_perception.geometry.se3 import se3_exp


def make_constant_twist_trajectory(twist, count=40):
    step = se3_exp(np.array(twist, dtype=float))
    return np.array([np.linalg.matrix_power(step, i) for i in range(count)])


@pytest.mark.parametrize("climb", [0.0, 0.1])
def test_alignment_undoes_a_similarity(climb):
    truth = make_constant_twist_trajectory([1, 0, climb, 0, 0, 0.1])
    estimate = se3_exp(np.array([3.0, -2, 1, 0.4, 2.0, -0.3])) @ truth
    assert trajectory_metrics.compute_ate(estimate, truth) < 1e-9
    assert trajectory_metrics.compute_end_point_error(estimate, truth) < 1e-9
    estimate[:, :3, 3] /= 4
    assert trajectory_metrics.compute_ate(estimate, truth) > 1
    alignment = trajectory_metrics.align_trajectory(estimate, truth, with_scale=True)
    np.testing.assert_allclose(alignment.transform_poses(estimate), truth, atol=1e-9)


def test_relative_errors_and_length_of_known_drifts():
    truth = make_constant_twist_trajectory([1, 0, 0, 0, 0, 0])
    assert trajectory_metrics.compute_path_length(truth) == pytest.approx(39)
    metres, _ = trajectory_metrics.compute_relative_errors(
        make_constant_twist_trajectory([1.01, 0, 0, 0, 0, 0]), truth, 10
    )
    _, degrees = trajectory_metrics.compute_relative_errors(
        make_constant_twist_trajectory([1, 0, 0, 0, 0, np.radians(0.1)]), truth, 10
    )
    np.testing.assert_allclose([metres, degrees], [[0.1] * 30, [1.0] * 30], rtol=1e-6)


def test_kitti_drift_of_a_scale_error():
    truth, estimate = (
        make_constant_twist_trajectory([step, 0, 0, 0, 0, 0], 400) for step in (1, 1.01)
    )
    assert trajectory_metrics.compute_kitti_drift(estimate, truth) == pytest.approx(0.01, rel=0.02)
    assert np.isnan(trajectory_metrics.compute_kitti_drift(estimate[:50], truth[:50]))
