"""Run `TrackOdometer` over simulated tracks and score the result."""

import dataclasses
import time
from collections.abc import Callable, Sequence

import numpy as np

from ransac_perception.geometry.se3 import invert_pose, se3_log
from ransac_perception.geometry.trajectory_metrics import compute_path_length
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.odometry.backend.estimator import TrackOdometer
from ransac_perception.odometry.observations import Tracks
from ransac_perception.odometry.result import Odometry
from ransac_perception.simulation.street import Route, make_winding_route
from ransac_perception.simulation.track_simulator import TrackSimulator
from ransac_perception.simulation.world import World

PERIOD_S = 0.1
CHI_SQUARED_95 = 12.592  # six degrees of freedom


def make_trajectory(
    frames: int, step: float = 1.0, route: Route | None = None, sway: float = 0.3
) -> np.ndarray:
    """world_from_base along a winding road, starting at the origin."""
    route, world = route or make_winding_route(frames * step + 1), World([])
    return np.array([route.get_pose(world, index * step, sway) for index in range(frames)])


@dataclasses.dataclass
class OdometryRun:
    results: list[Odometry]
    truth: np.ndarray
    milliseconds: Sequence[float] = ()
    times: Sequence[float] | None = None  # the true ones, if they differ from the stamps

    @property
    def posed(self) -> tuple[np.ndarray, np.ndarray]:
        """The available poses, and their truth."""
        has_pose = [result.pose is not None for result in self.results]
        poses = [result.pose for result in self.results if result.pose is not None]
        return np.array(poses), self.truth[has_pose]

    @property
    def drift(self) -> float:
        """The last position's error as a fraction of the path, with no alignment."""
        poses, truth = self.posed
        return float(np.linalg.norm(poses[-1, :3, 3] - truth[-1, :3, 3])) / compute_path_length(
            truth
        )

    def compute_scale_drift(self, span: int = 50) -> float:
        """How much the scale of the last `span` poses differs from that of the first."""
        poses, truth = self.posed
        first, last = (
            compute_path_length(poses[part][::5]) / compute_path_length(truth[part][::5])
            for part in (slice(5, 5 + span), slice(-span, None))
        )
        return abs(last / first - 1.0)

    def compute_twist_distances(self) -> np.ndarray:
        """The squared Mahalanobis distance of each twist from the truth."""
        distances, times = [], [result.stamp for result in self.results]
        times = times if self.times is None else self.times
        for index, result in enumerate(self.results):
            if result.twist is not None and index:
                seconds = times[index] - times[index - 1]
                true = se3_log(invert_pose(self.truth[index - 1]) @ self.truth[index]) / seconds
                error = result.twist - true
                distances.append(error @ np.linalg.solve(result.twist_covariance, error))
        return np.array(distances)

    @property
    def coverage(self) -> float:
        """The fraction of true twists inside the reported 95 % region."""
        return float(np.mean(self.compute_twist_distances() < CHI_SQUARED_95))

    @property
    def end_error(self) -> float:
        """Metres between the last position and its truth, with no alignment."""
        return float(np.linalg.norm(self.results[-1].pose[:3, 3] - self.truth[-1, :3, 3]))

    def compute_pose_distances(self) -> np.ndarray:
        """The squared Mahalanobis distance of each pose but the first from the truth."""
        distances = []
        for result, true in zip(self.results[1:], self.truth[1:], strict=True):
            if result.pose is not None:
                error = se3_log(result.pose @ invert_pose(true))
                error[:3] = result.pose[:3, 3] - true[:3, 3]
                distances.append(error @ np.linalg.solve(result.pose_covariance, error))
        return np.array(distances)

    def get_codes(self, frames: slice = slice(None)) -> set[str]:
        return {finding.code for result in self.results[frames] for finding in result.findings}


def run_odometer(
    truth: np.ndarray,
    simulator: TrackSimulator,
    edit: Callable[[int, Tracks], object] = lambda _, tracks: tracks,
    stamps: Sequence[float] | None = None,
    priors: Sequence[np.ndarray | None] | None = None,
    **parameters: object,
) -> OdometryRun:
    """`edit` turns a frame's number and tracks into what the odometer gets."""
    config = BackendConfig().apply_changes(parameters)
    baseline = simulator.pinhole.baseline * (simulator.sensor == "stereo")
    odometer = TrackOdometer(
        simulator.pinhole._replace(baseline=baseline), config, simulator.base_from_camera
    )
    results, milliseconds = [], []
    for index, pose in enumerate(truth):
        features = edit(index, simulator.observe_tracks(pose, index * PERIOD_S))
        stamp = 100.0 + index * PERIOD_S if stamps is None else stamps[index]
        prior = None if priors is None else priors[index]
        start = time.process_time()
        odometer.predict_landmarks(stamp, prior)
        results.append(odometer.track(stamp, features, prior))
        milliseconds.append(1e3 * (time.process_time() - start))
    return OdometryRun(results, truth, milliseconds)
