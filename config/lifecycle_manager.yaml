# A second instance of Nav2's lifecycle manager, for our nodes. List those that you run:
#   ros2 launch ransac_perception perception.launch.xml params_file:=lifecycle_manager.yaml
#   ros2 run nav2_lifecycle_manager lifecycle_manager --ros-args -r __node:=lifecycle_manager_perception --params-file lifecycle_manager.yaml

/**/ground_removal:
  ros__parameters:
    autostart: false

/**/visual_odometry:
  ros__parameters:
    autostart: false

/**/lifecycle_manager_perception:
  ros__parameters:
    autostart: true
    node_names: [ground_removal, visual_odometry]
    # Our nodes create no bond, and with any other value the bringup fails. So the manager does not
    # notice a restart: watch ~/ok.
    bond_timeout: 0.0
