"""A simulated drive as the ROS messages that its sensors would publish."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ransac_perception.messages import builders, serialization
from ransac_perception.messages.builders import NANOSECONDS_PER_SECOND, Message
from ransac_perception.messages.imu import make_imu
from ransac_perception.messages.point_cloud import make_cloud
from ransac_perception.simulation.camera_simulator import SimulatedCamera
from ransac_perception.simulation.lidar_simulator import SimulatedLidar, make_spinning_rays
from ransac_perception.simulation.motion_sensors import ImuSimulator, WheelSimulator
from ransac_perception.simulation.street import Route, make_street
from ransac_perception.simulation.world import Box, World

START_STAMP_NS = 1_700_000_000 * NANOSECONDS_PER_SECOND
GROUND_TRUTH_TOPIC = "/ground_truth"
IMU_TOPIC = "/imu"
WHEEL_TOPIC = "/prior/odom"
# The topic that carries each of the nodes' ports.
TOPICS = {
    "image": "/camera/left/image_rect",
    "camera_info": "/camera/left/camera_info",
    "right/image": "/camera/right/image_rect",
    "right/camera_info": "/camera/right/camera_info",
    "depth": "/camera/depth/image_rect",
    "points": "/lidar/points",
}
_WHEEL_RATE_HZ = 50
_DEMO_OBSTACLES = (Box(9, -2.2, (0.6, 0.6, 0.3)), Box(17, 2.0, (0.4, 0.4, 0.9)))
_DEMO_PROFILE = ((5, 0), (8, 0.12), (18, 1.1), (21, 1.22))  # (x, z) knots of the slope
_MIN_CLEARANCE_M = 4.5  # between the centre of the circuit and a kerb


class MessageRecord(NamedTuple):
    topic: str
    type: str
    stamp: int
    message: Message


@dataclasses.dataclass(frozen=True)
class SimulatedDrive:
    """Set `camera` or `lidar` to None, or `baseline` to 0, to omit that sensor."""

    world: World
    route: Route
    frames: int
    camera: SimulatedCamera | None = dataclasses.field(default_factory=SimulatedCamera)
    lidar: SimulatedLidar | None = dataclasses.field(default_factory=SimulatedLidar)
    baseline: float = 0.4
    depth: bool = False
    rate: float = 10.0
    speed: float = 6.0
    dirt: tuple[tuple[float, float], ...] = ((0.0, 0.0),)  # (seconds, covered lens fraction)
    imu: ImuSimulator | None = None
    wheels: WheelSimulator | None = None

    def get_stamp(self, frame: int) -> int:
        return START_STAMP_NS + round(frame * NANOSECONDS_PER_SECOND / self.rate)

    def get_pose(self, frame: int) -> np.ndarray:
        """The true world_from_base."""
        return self.compute_pose(frame / self.rate)

    def compute_pose(self, seconds: float) -> np.ndarray:
        return self.route.get_pose(self.world, self.speed * seconds)

    def generate_messages(self) -> Iterator[MessageRecord]:
        """All messages, rendered on demand."""
        yield self.make_static_transforms()
        for frame in range(self.frames):
            yield from self.make_frame_messages(frame)

    def make_static_transforms(self) -> MessageRecord:
        edges = {
            ("base_link", name): camera.base_from_camera
            for name, camera in self._get_cameras().items()
        }
        if self.lidar:
            edges["base_link", "lidar"] = self.lidar.base_from_lidar
        if self.imu:
            edges["base_link", "imu"] = self.imu.base_from_imu
        return MessageRecord(
            "/tf_static",
            serialization.TF,
            START_STAMP_NS,
            builders.make_tf_message(START_STAMP_NS, edges),
        )

    def make_frame_messages(self, frame: int) -> list[MessageRecord]:
        """The messages with the stamp of `frame`, and the motion samples up to the next frame."""
        stamp, time, pose = self.get_stamp(frame), frame / self.rate, self.get_pose(frame)
        messages = [
            (
                GROUND_TRUTH_TOPIC,
                serialization.POSE,
                builders.make_pose_stamped(builders.make_header(stamp, "world"), pose),
            )
        ]
        dirt = float(np.interp(time, *np.transpose(self.dirt)))
        for (name, camera), side in zip(self._get_cameras().items(), ("", "right/"), strict=False):
            view, header = (
                camera.render_frame(self.world, pose, time, dirt),
                builders.make_header(stamp, name),
            )
            info = builders.make_camera_info(
                header,
                (camera.width, camera.height),
                camera.K,
                camera.distortion,
                self.baseline if side else 0.0,
                "equidistant" if camera.fisheye else "plumb_bob",
            )
            messages += [
                (TOPICS[f"{side}camera_info"], serialization.CAMERA_INFO, info),
                (
                    TOPICS[f"{side}image"],
                    serialization.IMAGE,
                    builders.make_image(header, view.image, "mono8"),
                ),
            ]
            if self.depth and not side:
                messages.append(
                    (
                        TOPICS["depth"],
                        serialization.IMAGE,
                        builders.make_image(header, view.depth, "32FC1"),
                    )
                )
        if self.lidar:
            scan = self.lidar.simulate_scan(self.world, pose, time)
            columns = dict(zip("xyz", scan.points.T, strict=True), intensity=scan.intensity)
            cloud = make_cloud(builders.make_header(stamp, "lidar"), columns)
            messages.append((TOPICS["points"], serialization.CLOUD, cloud))
        next_stamp = self.get_stamp(frame + 1)
        samples = [record for record in self._motion_records if stamp <= record.stamp < next_stamp]
        return samples + [
            MessageRecord(topic, type_name, stamp, message)
            for topic, type_name, message in messages
        ]

    @functools.cached_property
    def _motion_records(self) -> list[MessageRecord]:
        """The IMU's and the wheels' messages of the complete drive."""
        duration, records = self.frames / self.rate, []
        if self.imu:
            samples = self.imu.simulate_samples(self.compute_pose, 0.0, duration)
            for seconds, angular_velocity, acceleration in zip(*samples, strict=True):
                stamp = START_STAMP_NS + round(seconds * NANOSECONDS_PER_SECOND)
                message = make_imu(
                    builders.make_header(stamp, "imu"), angular_velocity, acceleration
                )
                records.append(MessageRecord(IMU_TOPIC, serialization.IMU, stamp, message))
        if self.wheels:
            times, unknown = np.arange(duration * _WHEEL_RATE_HZ) / _WHEEL_RATE_HZ, np.zeros((6, 6))
            poses = self.wheels.simulate_poses(np.array([*map(self.compute_pose, times)]), times)
            for seconds, pose in zip(times, poses, strict=True):
                stamp = START_STAMP_NS + round(seconds * NANOSECONDS_PER_SECOND)
                header = builders.make_header(stamp, "wheel_odom")
                message = builders.make_odometry(
                    header, "base_link", pose, unknown, unknown[0], unknown
                )
                records.append(MessageRecord(WHEEL_TOPIC, serialization.ODOMETRY, stamp, message))
        return records

    def _get_cameras(self) -> dict[str, SimulatedCamera]:
        """The cameras by their frames, left first."""
        if not self.camera:
            return {}
        right = (
            {"right_optical": self.camera.make_right_camera(self.baseline)} if self.baseline else {}
        )
        return {"left_optical": self.camera} | right


def make_demo_drive() -> SimulatedDrive:
    """A slope, a corner, obstacles and traffic, with a dirty lens from 5.5 to 7.8 s."""
    route = Route((22, 0), (24, 65), (20, 0))
    return SimulatedDrive(
        make_street(route, _DEMO_PROFILE, traffic=2, extra=_DEMO_OBSTACLES),
        route,
        frames=100,
        lidar=SimulatedLidar(make_spinning_rays(64, columns=720)),
        dirt=((5.5, 0.0), (7.0, 0.7), (7.6, 0.7), (7.8, 0.0)),
    )


def make_circuit_drive() -> SimulatedDrive:
    """`make_demo_drive` with an IMU and wheels, on a circuit whose first 18 m are driven twice."""
    legs = [(20, 0), (32, 180), (20, 0), (32, 180)]
    lap, drive = Route(*legs), make_demo_drive()
    street = make_street(lap, _DEMO_PROFILE)
    # The street continues straight beyond the lap's ends, so its pavements cross the turns.
    boxes = [box for box in street.boxes if lap.has_clearance(box, _MIN_CLEARANCE_M)]
    world = World([*_DEMO_OBSTACLES, *boxes], _DEMO_PROFILE)
    return dataclasses.replace(
        drive,
        world=world,
        route=Route(*legs, (20, 0)),
        speed=7.5,
        frames=163,
        imu=ImuSimulator(),
        wheels=WheelSimulator(distance_scale=1.02),
    )
