"""Findings about the odometry node's IMU, wheel and tf inputs."""

from ransac_perception.diagnostics.findings import FindingType, Level

TF_CONFLICT = FindingType(
    "tf_conflict",
    Level.WARN,
    "another node publishes the tf edge {parent} -> {child}, so this node publishes no tf",
    "set publish_tf to false and fuse ~/odom, or switch off the other publisher",
)
RESTARTED = FindingType(
    "restarted",
    Level.WARN,
    "the odometry resumed after a break, since {cause}; the camera did not measure the "
    "{interval_s:.2f} s since the previous pose",
)
IMAGES_STOPPED = FindingType(
    "images_stopped", Level.WARN, "the images have stopped", "check the camera's driver and cable"
)
IMU_INCOMPLETE = FindingType(
    "imu_incomplete",
    Level.WARN,
    "the IMU is not used, since its messages have no {missing}",
    "remap `imu` to a topic with both vectors, or remap both `imu/gyro` and `imu/accel`",
)
MISSING_IMU_TF = FindingType(
    "missing_imu_tf",
    Level.OK,
    "tf lacks the IMU frame {frame!r}, so it is assumed to coincide with {assumption}",
    "publish the transform, or set imu_mounting",
)
WHEELS_STALE = FindingType(
    "wheels_stale",
    Level.WARN,
    "prior/odom is not used, since its latest stamp is {offset_s:+.1f} s from the image's",
    "check that it is still published, and on the camera's clock",
)
