<!-- RealSense D400, from:
       ros2 launch realsense2_camera rs_launch.py align_depth.enable:=true enable_sync:=true pointcloud.enable:=true \
           enable_gyro:=true enable_accel:=true unite_imu_method:=2
     For a model without an IMU, omit the second line and pass imu:=none here. -->
<launch>
  <group>
    <arg name="mode" default="rgbd"/>
    <arg name="image" default="/camera/camera/color/image_raw"/>
    <arg name="camera_info" default="/camera/camera/color/camera_info"/>
    <arg name="depth" default="/camera/camera/aligned_depth_to_color/image_raw"/>
    <arg name="points" default="/camera/camera/depth/color/points"/>
    <arg name="imu" default="/camera/camera/imu"/>
    <let name="sensor" value="realsense"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensor.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
