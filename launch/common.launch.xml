<!-- What the launch file of every node includes, inside its group. An empty argument leaves the value to params_file. -->
<launch>
  <arg name="namespace" default="" description="Namespace of the nodes and of relative topics"/>
  <arg name="name" default="" description="Name of the node; with both nodes, a prefix of their names"/>
  <arg name="params_file" default="$(find-pkg-share ransac_perception)/config/default.yaml" description="Parameter file"/>
  <arg name="use_sim_time" default="" description="true to follow /clock"/>
  <arg name="tf_namespace" default="" description="Namespace of tf and tf_static, or / for the global ones; detected if empty"/>
  <arg name="respawn" default="false" description="Restart a node that exits"/>

  <!-- A profile that is already set takes precedence. Distros up to Jazzy read the second variable. -->
  <set_env name="FASTDDS_DEFAULT_PROFILES_FILE" value="$(env FASTDDS_DEFAULT_PROFILES_FILE $(env FASTRTPS_DEFAULT_PROFILES_FILE $(find-pkg-share ransac_perception)/config/fastdds.xml))"/>
  <set_env name="FASTRTPS_DEFAULT_PROFILES_FILE" value="$(env FASTRTPS_DEFAULT_PROFILES_FILE $(env FASTDDS_DEFAULT_PROFILES_FILE))" if="$(eval &quot;'$(env ROS_DISTRO jazzy)' in 'humble iron jazzy'&quot;)"/>
</launch>
