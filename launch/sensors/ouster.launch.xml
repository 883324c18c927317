<!-- Ouster, from:
       ros2 launch ouster_ros sensor.launch.xml sensor_hostname:=HOST timestamp_mode:=TIME_FROM_ROS_TIME
     By default its stamps count from power-on, which tf and Nav2 reject. -->
<launch>
  <group>
    <arg name="odometry" default="false"/>
    <arg name="points" default="/ouster/points"/>
    <arg name="imu" default="/ouster/imu"/>
    <let name="ground" value="true" unless="$(var odometry)"/>
    <let name="sensor" value="ouster"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensor.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
