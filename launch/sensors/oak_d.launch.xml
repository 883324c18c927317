<!-- OAK-D, with depthai-ros 2, from:
       ros2 launch depthai_ros_driver rgbd_pcl.launch.py rectify_rgb:=true
     For a model without an IMU, pass imu:=none here. -->
<launch>
  <group>
    <arg name="mode" default="rgbd"/>
    <arg name="image" default="/oak/rgb/image_rect"/>
    <arg name="camera_info" default="/oak/rgb/camera_info"/>
    <arg name="depth" default="/oak/stereo/image_raw"/>
    <arg name="points" default="/oak/points"/>
    <arg name="imu" default="/oak/imu/data"/>
    <let name="sensor" value="oak_d"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensor.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
