"""Settings of the odometry back end."""

import dataclasses

from ransac_perception.parameters.declarations import Config, declare_parameter


@dataclasses.dataclass(frozen=True)
class BackendConfig(Config):
    """Settings of `TrackOdometer`."""

    max_trials: int = declare_parameter(
        1000, "The maximum number of RANSAC trials in one frame.", 1, 1_000_000
    )
    confidence: float = declare_parameter(
        0.99, "The requested probability that RANSAC finds the pose.", 0.5, 0.999999
    )
    seed: int = declare_parameter(
        0, "Seed of the sampling, mixed with the frame's number.", 0, 2**31 - 1
    )
    min_inliers: int = declare_parameter(
        12, "A frame with fewer inliers gets no visual pose.", 6, 1000
    )
    camera_height: float = declare_parameter(
        0.0,
        "Metres from the ground up to a single camera, which gives it scale; 0 if unknown.",
        0,
        100,
    )
    planar: bool = declare_parameter(False, "Hold the base's height, roll and pitch at zero.")
    gyroscope_noise_density: float = declare_parameter(
        3e-4, "rad/s/sqrt(Hz). Noise that the samples show to be larger is used instead.", 1e-6, 1.0
    )
    accelerometer_noise_density: float = declare_parameter(
        0.01,
        "m/s^2/sqrt(Hz). Noise that the samples show to be larger is used instead.",
        1e-5,
        10.0,
    )
    gyroscope_random_walk: float = declare_parameter(
        3e-5, "rad/s^2/sqrt(Hz): the drift of the gyroscope's bias.", 1e-7, 0.1
    )
    accelerometer_random_walk: float = declare_parameter(
        2e-3, "m/s^3/sqrt(Hz): the drift of the accelerometer's bias.", 1e-6, 1.0
    )
