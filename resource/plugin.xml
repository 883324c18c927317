<library path="src">
  <class name="RansacHealth" type="ransac_perception.rqt.plugin.RansacHealth" base_class_type="rqt_gui_py::Plugin">
    <description>Shows whether each ransac_perception node can be trusted, and why not.</description>
    <qtgui>
      <group>
        <label>Robot Tools</label>
        <icon type="theme">folder</icon>
      </group>
      <label>RANSAC Health</label>
      <icon type="theme">utilities-system-monitor</icon>
      <statustip>Level, reason, inlier fraction, trials and time of each node.</statustip>
    </qtgui>
  </class>
</library>
