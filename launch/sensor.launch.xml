<!-- What each file in sensors/ includes, inside its group. If an earlier one has started a ground_removal of the
     same name, this one's nodes go into the namespace of their sensor. -->
<launch>
  <let name="namespace" value="$(eval &quot;'$(var namespace /)/$(var sensor)'.lstrip('/')&quot;)"
       if="$(eval &quot;'$(var ground true)'.lower() in 'true 1' and '$(var ransac_perception_ground none)' == '$(var namespace -) $(var name -)'&quot;)"/>
  <include file="$(find-pkg-share ransac_perception)/launch/robot.launch.xml"/>
</launch>
