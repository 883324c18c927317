"""The smoother's state vector, and the node that holds one frame's state and measurements.

The state is robocentric: it holds the motion since the previous frame, and vectors in the current
camera's axes. No factor depends on the global pose, so no linearisation point can make position or
yaw appear observable, and first-estimate Jacobians are unnecessary.
"""

from typing import Any

import numpy as np

from ransac_perception.motion import imu_preintegration

TRANSLATION = 0  # of previous_from_current, metres
ROTATION = 3  # of previous_from_current, a rotation vector
VISUAL_ERROR = 6  # of the visual pose against its map: translation in map units, then rotation
VELOCITY = 12  # of the IMU's origin
GRAVITY = 15
IMU_PARAMETERS = 18  # see `imu_preintegration`
LOG_SCALE = IMU_PARAMETERS + imu_preintegration.PARAMETER_COUNT  # log of metres per map unit
WHEEL_SCALE = LOG_SCALE + 1  # true over reported distance, then the same for yaw
STATE_SIZE = WHEEL_SCALE + 2

# A factor writes whitened rows: the Jacobians by the previous and current state, and the residual.
CURRENT = STATE_SIZE
RESIDUAL = 2 * STATE_SIZE

# The bits of a node's `factors`.
GYROSCOPE_FACTOR = 1
ACCELEROMETER_FACTOR = 2
GRAVITY_FACTOR = 4
WHEEL_FACTOR = 8
VISUAL_FACTOR = 16
CONSTANT_VELOCITY_FACTOR = 32
ZERO_VELOCITY_FACTOR = 64
GROUND_HEIGHT_FACTOR = 128
IMU_FACTORS = GYROSCOPE_FACTOR | ACCELEROMETER_FACTOR

NODE = np.dtype(
    [
        # Measurements.
        ("factors", np.int64),
        ("stamp", np.float64),
        ("interval", np.float64),
        ("previous_interval", np.float64),
        ("base_from_camera", np.float64, (4, 4)),
        ("imu_position", np.float64, 3),  # in the camera frame
        ("imu", imu_preintegration.PREINTEGRATION),
        ("wheel_motion", np.float64, 6),  # previous_from_current of the base, as reported
        ("wheel_sigma", np.float64, 6),
        ("wheel_scale_mask", np.float64, 2),  # 1 where this motion can calibrate the scale
        ("visual_motion", np.float64, (4, 4)),  # previous_from_current, in map units
        ("visual_drift", np.float64, (6, 6)),  # covariances, in the current camera's axes
        ("visual_noise", np.float64, (6, 6)),
        ("measured_log_scale", np.float64),
        ("log_scale_sigma", np.float64),
        # The process model: state = persistence * previous state + mean + noise of sigma.
        ("persistence", np.float64, STATE_SIZE),
        ("process_mean", np.float64, STATE_SIZE),
        ("process_sigma", np.float64, STATE_SIZE),
        # The posterior, which is the marginalisation prior of the next node.
        ("state", np.float64, STATE_SIZE),
        ("information", np.float64, (STATE_SIZE, STATE_SIZE)),
        ("covariance", np.float64, (STATE_SIZE, STATE_SIZE)),
        ("cost", np.float64),  # chi-squared of this node's factors against the prior
        # odom_from_base. Its error, about the odom axes, is `pose_by_state` times the state's
        # error plus an independent part.
        ("pose", np.float64, (4, 4)),
        ("pose_by_state", np.float64, (6, STATE_SIZE)),
        ("independent_covariance", np.float64, (6, 6)),
        ("pose_covariance", np.float64, (6, 6)),
        ("base_motion", np.float64, 6),  # the logarithm of the base's previous_from_current
        ("base_motion_covariance", np.float64, (6, 6)),
        ("is_planar", np.int64),
        ("is_level", np.int64),  # roll and pitch follow gravity, if that is estimated
        ("is_at_rest", np.int64),  # the initial estimate of gravity contains no acceleration
    ]
)
Node = Any  # one such record
