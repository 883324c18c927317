<!-- perception.launch.xml for a robot: the nodes respawn, and the monitoring tools are optional. -->
<launch>
  <group>
    <arg name="respawn" default="true" description="Restart a node that exits"/>
    <arg name="rqt" default="false" description="Open the RANSAC Health panel"/>
    <arg name="rviz" default="false" description="Open RViz"/>
    <arg name="aggregator" default="false" description="Run diagnostic_aggregator, for rqt_robot_monitor"/>
    <let name="config_directory" value="$(find-pkg-share ransac_perception)/config"/>
    <include file="$(find-pkg-share ransac_perception)/launch/perception.launch.xml"/>

    <node pkg="rqt_gui" exec="rqt_gui" args="--perspective-file $(var config_directory)/health.perspective" if="$(var rqt)"/>
    <node pkg="rviz2" exec="rviz2" args="-d $(var config_directory)/ransac_perception.rviz" if="$(var rviz)"/>
    <node pkg="diagnostic_aggregator" exec="aggregator_node" ros_args="--params-file $(var config_directory)/aggregator.yaml" if="$(var aggregator)"/>
  </group>
</launch>
