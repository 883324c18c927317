"""`sample_publisher.py "{'/clock': 1000, '/tf': 200, '/imu': 400}"` publishes at these rates."""

import ast
import contextlib
import struct
import sys
import time

import numpy as np
import rclpy
from rclpy.serialization import serialize_message
from rclpy.signals import SignalHandlerOptions
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu

from ransac_perception.messages import builders, serialization
from ransac_perception.ros.subscriptions import import_message_class

_WHEEL_COUNT = 4


def serialize_sample(topic):
    """The class and bytes of a message for `topic`, and the offsets of its stamps."""
    if topic == "/clock":
        return Clock, serialize_message(Clock()), [4]
    if topic == "/imu":
        message = Imu()
        message.header.frame_id, message.linear_acceleration.z = "base_link", 9.81
        return Imu, serialize_message(message), [4]
    marker = 0x7A7A7A7A
    edges = {("base_link", f"wheel_{index}"): np.eye(4) for index in range(_WHEEL_COUNT)}
    message = builders.make_tf_message(marker * builders.NANOSECONDS_PER_SECOND, edges)
    data = bytes(serialization.serialize_message(message, serialization.TF))
    offsets = [i for i in range(0, len(data), 4) if data[i : i + 4] == struct.pack("<i", marker)]
    return import_message_class(serialization.TF), data, offsets


def publish_samples(node, rates_hz):
    samples = {topic: serialize_sample(topic) for topic in rates_hz}
    publishers = {topic: node.create_publisher(samples[topic][0], topic, 100) for topic in samples}
    due_s = dict.fromkeys(rates_hz, time.monotonic())
    while due_s:
        topic = min(due_s, key=due_s.get)
        time.sleep(max(due_s[topic] - time.monotonic(), 0.0))
        due_s[topic] += 1 / rates_hz[topic]
        _, template, offsets = samples[topic]
        data, stamp = bytearray(template), divmod(time.time_ns(), builders.NANOSECONDS_PER_SECOND)
        for offset in offsets:
            struct.pack_into("<iI", data, offset, *stamp)
        publishers[topic].publish(bytes(data))


if __name__ == "__main__":
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    with contextlib.suppress(KeyboardInterrupt):
        publish_samples(rclpy.create_node("sample_publisher"), ast.literal_eval(sys.argv[1]))
