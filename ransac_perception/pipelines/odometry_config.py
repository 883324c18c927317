"""The parameters of the `visual_odometry` node, and the ports and kernels of each mode."""

import dataclasses

from ransac_perception.errors import ParameterError
from ransac_perception.messages import point_cloud, serialization
from ransac_perception.odometry.config import OdometerConfig
from ransac_perception.odometry.frontend import tracker
from ransac_perception.parameters.declarations import declare_parameter
from ransac_perception.pipelines.base import TF_INPUTS, MountedConfig
from ransac_perception.pipelines.camera_pipeline import (
    IMAGE_INPUT,
    INFO_INPUT,
    CameraConfig,
    warm_up_rgbd,
    warm_up_stereo,
)
from ransac_perception.pipelines.frame_result import InputPort
from ransac_perception.pipelines.lidar_depth import warm_up_lidar
from ransac_perception.pipelines.motion_inputs import MOTION_INPUTS

_CAMERA_INPUTS = {"image": IMAGE_INPUT, "camera_info": INFO_INPUT}
_OPTIONAL_INFO_INPUT = INFO_INPUT._replace(required=False)
_MODE_INPUTS = {
    "stereo": _CAMERA_INPUTS | {"right/image": IMAGE_INPUT, "right/camera_info": INFO_INPUT},
    "rgbd": _CAMERA_INPUTS | {"depth": IMAGE_INPUT, "depth/camera_info": _OPTIONAL_INFO_INPUT},
    "lidar": _CAMERA_INPUTS | {"points": InputPort((serialization.CLOUD,))},
    "mono": _CAMERA_INPUTS,
    "features": {
        "features": InputPort((serialization.CLOUD, serialization.LEGACY_CLOUD)),
        "camera_info": INFO_INPUT,
        "right/camera_info": _OPTIONAL_INFO_INPUT,
    },
}
SET_POSE_PORT = "~/set_pose"
_SET_POSE_INPUT = {SET_POSE_PORT: InputPort((serialization.POSE_WITH_COVARIANCE,), False)}
INPUTS = {
    mode: inputs | MOTION_INPUTS | _SET_POSE_INPUT | TF_INPUTS
    for mode, inputs in _MODE_INPUTS.items()
}


@dataclasses.dataclass(frozen=True)
class VisualOdometryConfig(CameraConfig, MountedConfig, OdometerConfig):
    mode: str = declare_parameter("stereo", "The source of tracks and depth.", choices=INPUTS)
    odom_frame: str = declare_parameter("odom", "The frame of the poses.")
    publish_tf: bool = declare_parameter(
        True,
        "Publish odom_frame -> the top of base_frame's static tf chain, unless another node "
        "publishes a parent of that frame.",
    )
    lidar_mounting: tuple[float, ...] = declare_parameter(
        (0.0,) * 6, "In lidar mode, like `mounting` but for the lidar.", -1000.0, 1000.0
    )
    imu_mounting: tuple[float, ...] = declare_parameter(
        (0.0,) * 6, "Like `mounting`, for the frame of the IMU's messages.", -1000.0, 1000.0
    )
    deskew: bool = declare_parameter(
        True, "In lidar mode, correct a cloud with per-point times for the robot's motion."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        name = self.odom_frame
        if name.split() != [name] or name.startswith("/") or name == self.base_frame.lstrip("/"):
            raise ParameterError(
                "odom_frame must be a frame name without spaces or a leading slash that differs "
                f"from base_frame ({self.base_frame!r}), not {name!r}"
            )


def warm_up_mono() -> None:
    tracker.warm_up("mono")


def warm_up_features() -> None:
    tracker.warm_up("features")
    point_cloud.warm_up()


FRONT_END_WARM_UPS = {
    "stereo": warm_up_stereo,
    "rgbd": warm_up_rgbd,
    "lidar": warm_up_lidar,
    "mono": warm_up_mono,
    "features": warm_up_features,
}
