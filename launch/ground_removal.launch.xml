<launch>
  <group>
    <arg name="points" default="points" description="PointCloud2 of the lidar or depth camera"/>
    <arg name="preset" default="" description="The kind of terrain, such as road or indoor"/>
    <arg name="base_frame" default="" description="The robot's base frame"/>
    <arg name="odom_frame" default="" description="The odometry frame"/>
    <include file="$(find-pkg-share ransac_perception)/launch/common.launch.xml"/>

    <node pkg="ransac_perception" exec="ground_removal" name="$(eval &quot;'$(var name)' or 'ground_removal'&quot;)" namespace="$(var namespace)"
          respawn="$(var respawn)" respawn_delay="2.0" output="screen"
          ros_args="--params-file $(var params_file) -p use_sim_time:=$(var use_sim_time) -p tf_namespace:=$(var tf_namespace) -p preset:=$(var preset) -p base_frame:=$(var base_frame) -p odom_frame:=$(var odom_frame)">
      <remap from="points" to="$(var points)"/>
    </node>
  </group>
</launch>
