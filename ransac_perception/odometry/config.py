"""Settings of the feature tracker and of the odometer."""

import dataclasses

from ransac_perception.errors import ParameterError
from ransac_perception.odometry.backend.config import BackendConfig
from ransac_perception.parameters.declarations import Config, declare_parameter


@dataclasses.dataclass(frozen=True)
class TrackerConfig(Config):
    """Settings of `FeatureTracker`."""

    max_features: int = declare_parameter(200, "The maximum number of tracked features.", 30, 2000)
    min_depth: float = declare_parameter(
        0.1, "Metres; smaller depths are ignored, and limit the stereo search.", 0.001, 1000
    )
    max_depth: float = declare_parameter(
        200.0, "Metres; larger depths from a depth image or a lidar are ignored.", 0.01, 10_000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_depth >= self.max_depth:
            raise ParameterError(
                f"min_depth ({self.min_depth:g}) must be less than max_depth ({self.max_depth:g})"
            )


@dataclasses.dataclass(frozen=True)
class OdometerConfig(TrackerConfig, BackendConfig):
    """Settings of `VisualOdometer`."""
