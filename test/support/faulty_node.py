"""`faulty_node.py NAME FAULTS --ros-args ...` runs a node with the faults in the dict FAULTS."""

import ast
import sys
import time

from ransac_perception.process_setup import limit_thread_pools
from ransac_perception.ros.main import run_node


def inject_faults(name, delay_ms=0.0, raises=False, metadata=True):
    """Each frame takes `delay_ms` longer. With `raises`, each frame raises a ZeroDivisionError.

    Without `metadata`, messages have no sequence number and no receipt time, as on Cyclone DDS.
    """
    limit_thread_pools()
    from ransac_perception.pipelines.registry import get_pipeline_type
    from ransac_perception.ros.compat import RawSubscription, SerializedMessage

    take_message = RawSubscription.take_message

    def take_message_without_metadata(subscription):
        message = take_message(subscription)
        return message and SerializedMessage(message.data, time.time_ns(), None)

    if not metadata:
        RawSubscription.take_message = take_message_without_metadata
    pipeline_type = get_pipeline_type(name)
    process_frame = pipeline_type.process_frame

    def process_frame_with_faults(*arguments):
        result = process_frame(*arguments)
        end = time.monotonic() + delay_ms / 1e3
        while time.monotonic() < end:  # holds the GIL, the worst case for the executor thread
            pass
        if raises:
            raise ZeroDivisionError("injected fault")
        return result

    pipeline_type.process_frame = process_frame_with_faults


if __name__ == "__main__":
    if faults := ast.literal_eval(sys.argv[2]):
        inject_faults(sys.argv[1], **faults)
    sys.exit(run_node(sys.argv[1]))
