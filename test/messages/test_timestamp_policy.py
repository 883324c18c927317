import numpy as np
import pytest

from ransac_perception.motion.pose_buffer import PoseBuffer
from ransac_perception.motion.timestamp_policy import StampClassifier, StampOrder

MILLISECOND = 1_000_000
SYMBOLS = {StampOrder.IN_ORDER: ".", StampOrder.LATE: "L", StampOrder.JUMPED_BACK: "J"}


@pytest.mark.parametrize(
    ("stamps_ms", "expected"),
    [
        ([100, 200, 200, 0, 300], "....."),
        ([100, 200, 300, 600, 400, 500, 700], "....LL."),
        ([5000, 5100, 5200, 100, 200, 300], "...LJ."),
        ([100, 200, 300, 90_000, 400, 500, 600], "....LJ."),
        ([5000, 5100, 100, 5200, 200, 5300], "..L.L."),
        ([1000, 1005, 1010, 1100, 1015, 1020, 1025, 1105], "....LLL."),
    ],
    ids=["repeated", "reordered", "loop", "future_outlier", "past_outliers", "late_batch"],
)
def test_stamps_are_classified(stamps_ms, expected):
    classifier = StampClassifier()
    orders = [classifier.classify_stamp(stamp * MILLISECOND) for stamp in stamps_ms]
    assert "".join(SYMBOLS[order] for order in orders) == expected


def make_buffer(samples):
    buffer = PoseBuffer()
    for stamp_ms, x in samples:
        buffer.add(stamp_ms * MILLISECOND, np.array([x, 0, 0, 0, 0, 0, 1.0]))
    return buffer


def test_late_pose_is_inserted_and_keeps_newer_poses():
    buffer = make_buffer([(10, 1), (30, 3), (40, 4), (20, 9)])
    positions = [buffer.interpolate_pose(stamp * MILLISECOND)[0, 3] for stamp in (15, 35, 50)]
    assert positions == [5, 3.5, 4]


def test_jump_back_in_time_discards_the_poses_before_it():
    buffer = make_buffer([*((5000 + 10 * i, 7) for i in range(2000)), (10, 1), (20, 2)])
    assert len(buffer) == 2
    assert buffer.interpolate_pose(15 * MILLISECOND)[0, 3] == 1.5
    assert buffer.compute_lag(30 * MILLISECOND) == 10 * MILLISECOND
