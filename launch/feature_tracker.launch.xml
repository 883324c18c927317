<launch>
  <group>
    <include file="$(find-pkg-share ransac_perception)/launch/camera_topics.launch.xml"/>
    <include file="$(find-pkg-share ransac_perception)/launch/common.launch.xml"/>

    <node pkg="ransac_perception" exec="feature_tracker" name="$(eval &quot;'$(var name)' or 'feature_tracker'&quot;)" namespace="$(var namespace)"
          respawn="$(var respawn)" respawn_delay="2.0" output="screen"
          ros_args="--params-file $(var params_file) -p use_sim_time:=$(var use_sim_time) -p tf_namespace:=$(var tf_namespace)">
      <remap from="image" to="$(var image)"/>
      <remap from="camera_info" to="$(var camera_info)"/>
      <remap from="right/image" to="$(var right_image)"/>
      <remap from="right/camera_info" to="$(var right_camera_info)"/>
      <remap from="depth" to="$(var depth)"/>
      <remap from="depth/camera_info" to="$(var depth_camera_info)"/>
      <remap from="features" to="$(var features)"/>
    </node>
  </group>
</launch>
