"""Dynamic objects at several frame rates, with and without an IMU or wheels."""

import numpy as np
import pytest

from ransac_perception.simulation.motion_sensors import ImuSimulator, WheelSimulator
from ransac_perception.simulation.track_simulator import DynamicObject, TrackSimulator
from support.fusion_runs import make_line, run_fusion

SENSORS = {"vision": {}, "wheels": {"wheels": WheelSimulator()}, "imu": {"imu": ImuSimulator()}}
# The robot's speed, and the object.
SCENES = {
    "lead vehicle": (1.0, DynamicObject(0.7, (1.0, 0.0, 0.0), 5.0, start=1.0)),
    "slow vehicle": (1.0, DynamicObject(0.6, (0.15, 0.0, 0.0), 6.0, start=1.0)),
    "slow crossing": (0.3, DynamicObject(0.4, (0.0, 0.08, 0.0), 5.0)),
}


@pytest.mark.parametrize("sensors", SENSORS)
@pytest.mark.parametrize("rate", [10, 30, 60])
@pytest.mark.parametrize("scene", SCENES)
def test_object_is_reported_and_excluded(scene, rate, sensors):
    speed, dynamic_object = SCENES[scene]
    simulator = TrackSimulator(
        count=200, loss=min(0.05, 1 / rate), dynamic_objects=[dynamic_object]
    )
    run = run_fusion(make_line(speed), simulator, rate, 3.0, **SENSORS[sensors])
    assert run.end_error < 0.1 and "moving_object" in run.get_codes(slice(-rate // 2, None))
    speeds = [result.twist[0] for result in run.results[-rate // 2 :]]
    assert np.mean(speeds) == pytest.approx(speed, abs=0.03)
