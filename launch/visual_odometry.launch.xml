<launch>
  <group>
    <arg name="mode" default="" description="stereo, rgbd, lidar, mono or features"/>
    <arg name="base_frame" default="" description="The robot's base frame"/>
    <arg name="odom_frame" default="" description="The odometry frame"/>
    <arg name="publish_tf" default="" description="false if another node publishes odom_frame -> base_frame"/>
    <arg name="loop_closure" default="" description="true to close loops and publish map -> odom"/>
    <arg name="map_file" default="" description="A map to localise in"/>
    <arg name="points" default="points" description="PointCloud2 of the lidar or depth camera"/>
    <arg name="prior_odom" default="prior/odom" description="Wheel odometry, if there is any"/>
    <arg name="imu" default="imu" description="Imu with angular velocity and acceleration, if there is any; none to use no IMU"/>
    <arg name="imu_gyro" default="imu/gyro" description="In place of imu: Imu with angular velocity only"/>
    <arg name="imu_accel" default="imu/accel" description="In place of imu: Imu with acceleration only"/>
    <let name="imu" value="imu" if="$(eval &quot;'$(var imu)' == 'none'&quot;)"/>
    <include file="$(find-pkg-share ransac_perception)/launch/camera_topics.launch.xml"/>
    <include file="$(find-pkg-share ransac_perception)/launch/common.launch.xml"/>

    <node pkg="ransac_perception" exec="visual_odometry" name="$(eval &quot;'$(var name)' or 'visual_odometry'&quot;)" namespace="$(var namespace)"
          respawn="$(var respawn)" respawn_delay="2.0" output="screen"
          ros_args="--params-file $(var params_file) -p use_sim_time:=$(var use_sim_time) -p tf_namespace:=$(var tf_namespace) -p mode:=$(var mode) -p base_frame:=$(var base_frame) -p odom_frame:=$(var odom_frame) -p publish_tf:=$(var publish_tf) -p loop_closure:=$(var loop_closure) -p map_file:=$(var map_file)">
      <remap from="image" to="$(var image)"/>
      <remap from="camera_info" to="$(var camera_info)"/>
      <remap from="right/image" to="$(var right_image)"/>
      <remap from="right/camera_info" to="$(var right_camera_info)"/>
      <remap from="depth" to="$(var depth)"/>
      <remap from="depth/camera_info" to="$(var depth_camera_info)"/>
      <remap from="features" to="$(var features)"/>
      <remap from="points" to="$(var points)"/>
      <remap from="prior/odom" to="$(var prior_odom)"/>
      <remap from="imu" to="$(var imu)"/>
      <remap from="imu/gyro" to="$(var imu_gyro)"/>
      <remap from="imu/accel" to="$(var imu_accel)"/>
    </node>
  </group>
</launch>
