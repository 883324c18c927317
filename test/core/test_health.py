import math

import pytest

from ransac_perception.diagnostics.findings import Finding, Level
from ransac_perception.diagnostics.health import Health, HealthMonitor, compute_min_inlier_fraction


def evaluate_fraction(monitor, fraction, **fields):
    health = Health("tracking", inlier_fraction=fraction, **fields)
    monitor.evaluate_frame(health, 0.7)
    return health


def make_converged_monitor():
    monitor = HealthMonitor()
    assert all(evaluate_fraction(monitor, 0.9).level == Level.OK for _ in range(60))
    return monitor


def test_trial_cap_sets_the_minimum_fraction():
    assert compute_min_inlier_fraction(57, 5, 0.99) == pytest.approx(0.6, abs=0.002)
    health = evaluate_fraction(HealthMonitor(), 0.55, cap_fraction=0.6)
    assert (health.level, health.warning_fraction) == (Level.WARN, 0.6)
    assert "max_trials" in health.reason


def test_a_low_but_steady_fraction_is_ok():
    monitor = HealthMonitor()
    assert all(
        evaluate_fraction(monitor, 0.4, cap_fraction=0.2).level == Level.OK for _ in range(100)
    )


def test_gradual_decrease_gives_a_persistent_warning():
    monitor = make_converged_monitor()
    levels = [evaluate_fraction(monitor, max(0.9 - 0.02 * i, 0.4)).level for i in range(150)]
    assert levels[5] == Level.OK
    assert set(levels[20:]) == {Level.WARN}


@pytest.mark.parametrize("ramp_frames", [1, 3000])
def test_lasting_fault_does_not_become_the_baseline(ramp_frames):
    monitor = make_converged_monitor()
    for index in range(1, 6000):
        health = evaluate_fraction(monitor, 0.9 - 0.45 * min(index / ramp_frames, 1))
    assert health.codes == "low_inlier_fraction"
    assert [evaluate_fraction(monitor, 0.9).level for _ in range(4)][-1] == Level.OK
    monitor.reset_baseline()
    assert all(evaluate_fraction(monitor, 0.45).level == Level.OK for _ in range(100))


def test_hysteresis_holds_the_warning_near_the_threshold():
    monitor = HealthMonitor()
    levels = [
        evaluate_fraction(monitor, f, cap_fraction=0.5).level for f in [0.49, 0.51] * 10 + [0.8] * 5
    ]
    assert levels == [Level.WARN] * 22 + [Level.OK] * 3


def test_single_faulty_frame_starts_no_incident():
    monitor = make_converged_monitor()
    assert evaluate_fraction(monitor, 0.3).level == Level.WARN
    assert evaluate_fraction(monitor, 0.9).level == Level.OK


def test_window_reports_a_one_frame_minimum_once():
    monitor = make_converged_monitor()
    evaluate_fraction(monitor, 0.3, trials=170, elapsed_ms=9.0)
    evaluate_fraction(monitor, math.nan)
    evaluate_fraction(monitor, 0.9)
    window = monitor.take_window()
    assert (window.inlier_fraction, window.trials, window.elapsed_ms) == (0.3, 170, 9.0)
    assert window.level == Level.WARN
    assert monitor.take_window() is None


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"stop": "trial_cap", "trials": 10, "trials_needed": 57}, "10 of the 57"),
        ({"stop": "deadline"}, "deadline_ms"),
        ({"elapsed_ms": 15.0, "budget_ms": 10.0}, "15.0 ms of a 10.0 ms"),
    ],
)
def test_finding_names_the_exceeded_limit(fields, expected_text):
    health = evaluate_fraction(HealthMonitor(), 0.9, **fields)
    assert health.level == Level.WARN
    assert expected_text in health.reason


def test_error_finding_sets_the_level_at_inlier_fraction_one():
    health = evaluate_fraction(
        make_converged_monitor(), 1.0, findings=[Finding(Level.ERROR, "frozen", "frozen")]
    )
    assert health.level == Level.ERROR


def test_codes_pair_with_the_texts_of_the_reason():
    findings = [Finding(Level.OK, "remark", "a; b"), Finding(Level.ERROR, "fault", "c")]
    health = Health("tracking", findings)
    assert health.get_measurements()["codes"] == "fault remark"
    assert health.reason.split("; ") == ["c", "a, b"]
