<!-- Plays a bag into the live nodes. It takes the arguments of robot.launch.xml too. -->
<launch>
  <group>
    <arg name="bag" description="The bag to play"/>
    <arg name="rate" default="1.0" description="Speed of playback"/>
    <arg name="loop" default="false" description="Repeat the bag"/>
    <let name="use_sim_time" value="true"/>
    <let name="respawn" value="false"/>
    <include file="$(find-pkg-share ransac_perception)/launch/common.launch.xml"/>
    <include file="$(find-pkg-share ransac_perception)/launch/robot.launch.xml"/>

    <!-- The delay lets the nodes start. With a loop it would precede every repetition. -->
    <executable cmd="ros2 bag play $(var bag) --rate $(var rate) --delay 3 --clock" output="screen" unless="$(var loop)"/>
    <executable cmd="ros2 bag play $(var bag) --rate $(var rate) --loop --clock" output="screen" if="$(var loop)"/>
  </group>
</launch>
