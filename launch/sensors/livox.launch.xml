<!-- Livox, from livox_ros_driver2 with xfer_format set to 0 (PointCloud2), as in:
       ros2 launch livox_ros_driver2 rviz_MID360_launch.py
     The msg_* launch files send Livox's own message type, which ground_removal does not read. -->
<launch>
  <group>
    <arg name="odometry" default="false"/>
    <arg name="points" default="/livox/lidar"/>
    <arg name="imu" default="/livox/imu"/>
    <let name="ground" value="true" unless="$(var odometry)"/>
    <let name="sensor" value="livox"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensor.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
