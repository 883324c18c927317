import cv2
import numpy as np
import pytest

from ransac_perception.geometry import linalg, se3


@pytest.mark.parametrize("angle", [0.0, 1e-9, 1e-4, 0.3, 2.0, 3.1, np.pi - 1e-7])
def test_exp_and_log_are_inverse_and_agree_with_opencv(angle):
    rng = np.random.default_rng(0)
    for twist in rng.normal(size=(20, 6)):
        twist[3:] *= angle / np.linalg.norm(twist[3:])
        pose = se3.se3_exp(twist)
        assert np.allclose(pose[:3, :3], cv2.Rodrigues(twist[3:])[0])
        assert np.allclose(np.linalg.matrix_power(se3.se3_exp(twist / 4), 4), pose)
        assert np.allclose(se3.se3_log(pose), twist, atol=1e-7)
        assert np.allclose(se3.invert_pose(pose) @ pose, np.eye(4))


@pytest.mark.parametrize("angle", [0.0, 1e-5, 0.3, 2.5])
def test_right_jacobian_matches_finite_differences(angle):
    for vector in np.random.default_rng(3).normal(size=(10, 3)):
        vector *= angle / np.linalg.norm(vector)
        inverse = np.array(se3.so3_exp(vector)).T
        columns = [se3.so3_log(inverse @ se3.so3_exp(vector + 1e-7 * axis)) for axis in np.eye(3)]
        expected = np.transpose(columns) / 1e-7
        np.testing.assert_allclose(se3.compute_so3_right_jacobian(vector), expected, atol=1e-6)


def test_cholesky_solves_and_refuses_an_indefinite_matrix():
    rng = np.random.default_rng(1)
    square_root, vector = rng.normal(size=(6, 6)), rng.normal(size=6)
    factor, solution = square_root @ square_root.T, vector.copy()
    assert linalg.factor_cholesky(factor, 6)
    linalg.solve_cholesky(factor, solution, 6)
    assert np.allclose(square_root @ square_root.T @ solution, vector)
    assert not linalg.factor_cholesky(np.diag([1.0, -1.0]), 2)


def test_symmetric_eigen_agrees_with_numpy():
    square_roots = np.random.default_rng(2).normal(size=(50, 3, 3))
    for matrix in [
        *(square_root @ square_root.T for square_root in square_roots),
        np.eye(3),
        np.diag([0.0, 0.0, 2.0]),
    ]:
        values = linalg.compute_symmetric_eigenvalues(matrix)
        assert np.allclose(values, np.linalg.eigvalsh(matrix), atol=1e-7)
        vector = np.array(linalg.compute_symmetric_eigenvector(matrix, values[0]))
        assert np.allclose(matrix @ vector, values[0] * vector, atol=1e-6)
