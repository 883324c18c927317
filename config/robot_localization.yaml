# An EKF that owns odom -> base_link and fuses our odometry, which already includes the wheels:
#   ros2 launch ransac_perception visual_odometry.launch.xml prior_odom:=/wheel/odom params_file:=robot_localization.yaml
#   ros2 run robot_localization ekf_node --ros-args --params-file robot_localization.yaml

/**/visual_odometry:
  ros__parameters:
    publish_tf: false

/**/ekf_filter_node:
  ros__parameters:
    frequency: 30.0
    odom_frame: odom
    base_link_frame: base_link
    world_frame: odom
    # Our stamps are those of the images, so they arrive later than the filter's other inputs.
    smooth_lagged_data: true
    history_length: 0.5

    # Fuse the twist, not the pose, which omits the motion during a loss of tracking. A twist that
    # could not be estimated has a very large covariance.
    odom0: visual_odometry/odom
    odom0_config: [false, false, false,  # x, y, z
                   false, false, false,  # roll, pitch, yaw
                   true,  true,  true,   # their rates
                   true,  true,  true,
                   false, false, false]  # accelerations

    # To fuse the wheels here instead, leave prior/odom unconnected, or they count twice. First give
    # them a covariance (twist_covariance_diagonal in diff_drive_controller): it defaults to zero,
    # which the filter takes as exact, so they would override every other input.
    # odom1: wheel/odom
    # odom1_config: [false, false, false,
    #                false, false, false,
    #                true,  true,  false,
    #                false, false, true,
    #                false, false, false]
