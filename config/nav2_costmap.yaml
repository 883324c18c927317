# Nav2 costmaps fed by ground_removal, for Humble and Jazzy. Merge them into your Nav2 parameters.
# docs/terrain-map.md explains the choices. ROS parameter files do not support YAML anchors.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      rolling_window: true
      width: 16
      height: 16
      resolution: 0.1
      update_frequency: 10.0
      robot_radius: 0.4
      # Unknown cells are passable, since the floor in the blind circle is unknown at the start.
      track_unknown_space: false
      plugins: [terrain_layer, obstacle_layer, inflation_layer]
      # Each ~/occupancy replaces the last, so cells clear exactly when the map clears them.
      terrain_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /ground_removal/occupancy
        map_subscribe_transient_local: false
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1  # the maximum, so that a clearing ray never erases terrain_layer
        # ~/scan is already cut by height above the ground. These limits disable Nav2's cut by z
        # in global_frame, which applies to the layer and again to each source.
        min_obstacle_height: -100000.0
        max_obstacle_height: 100000.0
        observation_sources: scan
        scan:
          topic: /ground_removal/scan
          data_type: LaserScan
          expected_update_rate: 0.5  # seconds; the controller stops when the scan is older
          marking: true
          clearing: true
          inf_is_valid: true
          min_obstacle_height: -100000.0
          max_obstacle_height: 100000.0
          obstacle_max_range: 5.0
          raytrace_max_range: 8.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.7

# A static layer would resize this costmap to ~/occupancy, so it takes ~/scan alone. That includes
# the map's obstacles inside the blind circle.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      resolution: 0.1
      update_frequency: 2.0
      robot_radius: 0.4
      track_unknown_space: true
      plugins: [static_layer, obstacle_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1
        min_obstacle_height: -100000.0
        max_obstacle_height: 100000.0
        observation_sources: scan
        scan:
          topic: /ground_removal/scan
          data_type: LaserScan
          expected_update_rate: 1.0
          marking: true
          clearing: true
          inf_is_valid: true
          min_obstacle_height: -100000.0
          max_obstacle_height: 100000.0
          obstacle_max_range: 8.0
          raytrace_max_range: 10.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.7
