<!-- The arguments that visual_odometry and feature_tracker include, inside their groups. -->
<launch>
  <arg name="image" default="image" description="Image or CompressedImage of the (left) camera"/>
  <arg name="camera_info" default="camera_info" description="Its CameraInfo"/>
  <arg name="right_image" default="right/image" description="Right image, in stereo mode"/>
  <arg name="right_camera_info" default="right/camera_info" description="Its CameraInfo"/>
  <arg name="depth" default="depth" description="Depth image, in rgbd mode"/>
  <arg name="depth_camera_info" default="depth/camera_info" description="CameraInfo of the depth, if that is not registered to the image"/>
  <arg name="features" default="features" description="Feature tracks"/>
</launch>
