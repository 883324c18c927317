<!-- Velodyne, from the launch file for your model, such as:
       ros2 launch velodyne velodyne-all-nodes-VLP16-launch.py -->
<launch>
  <group>
    <arg name="odometry" default="false"/>
    <arg name="points" default="/velodyne_points"/>
    <let name="ground" value="true" unless="$(var odometry)"/>
    <let name="sensor" value="velodyne"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensor.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
