<!-- ZED, with wrapper 5.1 or later and video.publish_left_right set to true, from:
       ros2 launch zed_wrapper zed_camera.launch.py camera_model:=zed2i publish_tf:=false
     The wrapper then omits the IMU's frame from tf: publish it, set imu_mounting, or pass imu:=none here.
     Older wrappers call the images left/image_rect_color and right/image_rect_color. -->
<launch>
  <group>
    <arg name="mode" default="stereo"/>
    <arg name="image" default="/zed/zed_node/left/color/rect/image"/>
    <arg name="camera_info" default="/zed/zed_node/left/color/rect/camera_info"/>
    <arg name="right_image" default="/zed/zed_node/right/color/rect/image"/>
    <arg name="right_camera_info" default="/zed/zed_node/right/color/rect/camera_info"/>
    <arg name="points" default="/zed/zed_node/point_cloud/cloud_registered"/>
    <arg name="imu" default="/zed/zed_node/imu/data"/>
    <let name="sensor" value="zed"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensor.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
