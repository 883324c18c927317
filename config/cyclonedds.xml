<?xml version="1.0" encoding="UTF-8"?>
<!-- Cyclone DDS for images and point clouds, which overflow the default socket receive buffer.
     The buffer belongs to the subscriber, and the kernel limits it:
       sudo sysctl -w net.core.rmem_max=33554432
       export CYCLONEDDS_URI=file://$(ros2 pkg prefix ransac_perception)/share/ransac_perception/config/cyclonedds.xml -->
<CycloneDDS xmlns="https://cdds.io/config">
  <Domain Id="any">
    <Internal>
      <SocketReceiveBufferSize min="16MB"/>
    </Internal>
  </Domain>
</CycloneDDS>
