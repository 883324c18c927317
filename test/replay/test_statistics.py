import numpy as np

from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health
from ransac_perception.replay.incidents import MAX_LISTED_INCIDENTS
from ransac_perception.replay.series import MAX_POINTS
from ransac_perception.replay.statistics import FrameRecord, NodeStatistics
from ransac_perception.replay.verdict import format_extent
from ransac_perception.simulation.world import make_pose_deg


def make_health(fraction=0.9, level=Level.OK, code="low", **fields):
    findings = [Finding(level, code, f"fell to {fraction}")] if level else []
    return Health("tracking", findings, fraction, **fields)


def test_long_run_keeps_its_extremes_in_bounded_memory():
    statistics, fractions = NodeStatistics(), {17_001: 0.5, 17_002: 0.1, 17_003: 0.3}
    for frame in range(20_000):
        health = make_health(level=Level.WARN if frame % 50 == 25 else Level.OK, code="blur")
        if frame in fractions:
            health = make_health(fractions[frame], Level.ERROR, values={"imu_innovation": 9.0})
        statistics.add_frame(FrameRecord(health, frame))
    summary, series = statistics.make_summary(), statistics.make_series()
    assert len(series["frames"]["seconds"]) <= MAX_POINTS
    peak = np.nanargmax(series["frames"]["imu_innovation"])
    assert abs(series["frames"]["seconds"][peak] - 17_002) < 16
    assert len(series["findings"]["blur"]) == 200
    assert summary["inlier_fraction"]["min"] == 0.1
    assert (summary["spell_count"], len(summary["spells"])) == (401, MAX_LISTED_INCIDENTS)
    assert summary["spells"][-1] == {
        "level": "ERROR",
        "start": 17_001,
        "end": 17_003,
        "frames": 3,
        "worst": 17_002,
        "causes": {"low": "fell to 0.1"},
    }


def test_repeated_incidents_form_one_group_with_the_image_of_the_worst_frame():
    statistics = NodeStatistics()
    for frame in range(2, 40):
        health = make_health(0.2 if frame == 8 else 0.6, Level.OK if frame % 2 else Level.WARN)
        statistics.add_frame(FrameRecord(health, frame / 10, render_image=str(frame).lower))
    (group,) = statistics.make_summary()["incident_groups"]
    assert format_extent(group) == "19 times between 0.20 and 3.80 s (19 frames)"
    assert (group["worst"], group["causes"]) == (0.8, {"low": "fell to 0.2"})
    assert statistics.incidents.images["low"][1] == "8"


def test_pose_series_has_speed_tilt_and_tracking_losses():
    statistics = NodeStatistics()
    for frame in range(10):
        pose = None if frame in (0, 4, 5) else make_pose_deg(x=0.3 * frame, pitch=frame, yaw=70)
        statistics.add_pose(FrameRecord(make_health(stamp=frame * 10**8), frame / 10, pose))
    poses = statistics.make_series()["poses"]
    assert poses["speed"][1:] == [3.0] * 6
    assert poses["tilt_deg"] == [1, 2, 3, 6, 7, 8, 9]
    assert poses["losses"] == [[0.9, 0.0, 0.3, 2]]
