<!-- Ground removal and visual odometry. It takes the arguments of both nodes' launch files. -->
<launch>
  <group>
    <arg name="ground" default="true" description="Run ground_removal"/>
    <arg name="odometry" default="true" description="Run visual_odometry"/>
    <arg name="name" default="" description="Name of the node; with both nodes, a prefix of their names"/>

    <group if="$(var ground)">
      <let name="name" value="$(eval &quot;'$(var name)' and '$(var name)_ground_removal'&quot;)" if="$(var odometry)"/>
      <include file="$(find-pkg-share ransac_perception)/launch/ground_removal.launch.xml"/>
    </group>
    <group if="$(var odometry)">
      <let name="name" value="$(eval &quot;'$(var name)' and '$(var name)_visual_odometry'&quot;)" if="$(var ground)"/>
      <include file="$(find-pkg-share ransac_perception)/launch/visual_odometry.launch.xml"/>
    </group>
  </group>
</launch>
