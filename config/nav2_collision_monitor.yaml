# Nav2's collision monitor fed by ground_removal, for Humble and Jazzy.
# A scan source has no height limits, so it stops for drops, which a cloud source would ignore.
collision_monitor:
  ros__parameters:
    base_frame_id: base_link
    odom_frame_id: odom
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    transform_tolerance: 0.2
    # Jazzy stops the robot when the scan is older. Humble only ignores the scan; there the local
    # costmap's expected_update_rate halts the controller.
    source_timeout: 0.5
    base_shift_correction: true
    stop_pub_timeout: 2.0
    polygons: [footprint_approach]
    # Slows the robot to a stop in front of what its footprint would reach, and lets it back away.
    footprint_approach:
      type: polygon
      action_type: approach
      footprint_topic: /local_costmap/published_footprint
      time_before_collision: 1.5
      simulation_time_step: 0.05
      min_points: 1  # Jazzy's name. A thin pole is a single range
      max_points: 0  # Humble's name for the same limit; Jazzy logs that it is deprecated
      visualize: false
      enabled: true
    observation_sources: [scan]
    scan:
      type: scan
      topic: /ground_removal/scan
      enabled: true
