"""`run_calls.py FUNCTION INPUT OUTPUT` calls one of the functions below, for test_aarch64.py.

Both files are pickles. Arrays in OUTPUT are lists, since the two NumPy versions may differ.
"""

import pickle
import platform
import sys
from pathlib import Path

import ransac_perception as rp


def run_estimators(arguments):
    estimates = {name: getattr(rp, name)(*arguments[name]) for name in arguments}
    return {name: (bool(e.ok), e.inliers.tolist(), float(e.sigma)) for name, e in estimates.items()}


def segment_scans(scans, base_from_sensor):
    segmenter = rp.GroundSegmenter()
    return [segmenter.segment(points, base_from_sensor).labels.tolist() for points in scans]


def track_frames(frames, options):
    odometer = rp.VisualOdometer(**options)
    return [odometer.track(stamp, left, right=right).pose.tolist() for stamp, left, right in frames]


if __name__ == "__main__":
    function, input_path, output_path = sys.argv[1:]
    result = globals()[function](*pickle.loads(Path(input_path).read_bytes()))
    Path(output_path).write_bytes(pickle.dumps((platform.machine(), result)))
