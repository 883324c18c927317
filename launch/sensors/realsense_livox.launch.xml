<!-- A camera and a lidar: odometry from a RealSense and its IMU, and ground removal on a Livox.
     realsense.launch.xml and livox.launch.xml show how to start the drivers; the camera's point cloud is not needed. -->
<launch>
  <group>
    <arg name="points" default="/livox/lidar"/>
    <include file="$(find-pkg-share ransac_perception)/launch/sensors/realsense.launch.xml"/>
  </group>
  <let name="ransac_perception_ground" value="$(var namespace -) $(var name -)" if="$(var ground true)"/>
</launch>
