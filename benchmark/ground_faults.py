"""The object-level part of the ground benchmark: what a robot would hit, or stop for in error."""

from collections.abc import Callable

import numpy as np

import ransac_perception as rp
from benchmark.common import print_table
from ransac_perception.simulation.world import make_pose_deg
from support import ground_objects
from support.ground_faults import (
    OTHER_SENSORS,
    SENSORS,
    score_descents,
    score_empty_slopes,
    score_low_objects,
)
from support.ground_scenes import compute_f1, get_codes

_SEED = 11  # not used by the tests, nor for choosing parameters
_SLOPES = ((-10, "road"), (-5, "road"), (10, "road"), (17, "road"), (-5, "indoor"), (5, "indoor"))


def print_real_objects(make_peer: Callable[[], Callable], scans: dict[str, dict]) -> None:
    def find_our_obstacles(points: np.ndarray) -> np.ndarray:
        return rp.GroundSegmenter().segment(points).obstacles

    def find_peer_obstacles(points: np.ndarray) -> np.ndarray:
        obstacles = np.ones(len(points), bool)
        obstacles[make_peer()(points)] = False
        return obstacles

    kitti = [scan for name, scan in scans.items() if "kitti" in name]
    classified, rows = [scan for scan in kitti if "kind" in scan], []
    for name, find_obstacles in ("ours", find_our_obstacles), ("Patchwork++", find_peer_obstacles):
        rates = [
            100 * np.mean(ground_objects.score_objects(find_obstacles, kitti, band, 3, _SEED))
            for band in ground_objects.RANGE_BANDS_M
        ]
        pairs = [(scan, find_obstacles(scan["points"])) for scan in classified]
        phantoms = np.mean([ground_objects.count_phantom_cells(*pair) for pair in pairs])
        truths = map(ground_objects.get_truth_without_terrain, classified)
        grounds = [~obstacles for _, obstacles in pairs]
        if name == "ours":  # invalid points are neither
            grounds = [rp.GroundSegmenter().segment(scan["points"]).ground for scan in classified]
        rows.append([name, *rates, phantoms, np.mean(list(map(compute_f1, grounds, truths)))])
    header = ["", "under 10 m", "10 to 20 m", "20 to 35 m", "phantom cells", "F1 without terrain"]
    print_table("Objects of 12 to 40 cm on KITTI roads, % detected", header, rows)


def print_real_faults(scans: dict[str, dict]) -> None:
    results = {name: rp.GroundSegmenter().segment(scan["points"]) for name, scan in scans.items()}
    kitti = [name for name in scans if "kitti" in name]
    marked = [
        name
        for name in kitti
        if ground_objects.has_mark_on_open_road(scans[name], results[name].drop_marks)
    ]
    reported = {name: get_codes(result) for name, result in results.items() if not result.ok}
    scan, heights = scans["kitti07_0"], results["kitti07_0"].height
    is_kept = (scan["ground"] != 1) | (np.hypot(*scan["points"].T[:2]) < 6)
    wet = rp.GroundSegmenter().segment(scan["points"][is_kept])
    lost_count = wet.ground[((scan["object"] > 0) & (heights > 0.3))[is_kept]].sum()
    scan, is_ground = scans["kitti10_0"], scans["kitti10_0"]["ground"] == 1
    pitched = rp.GroundSegmenter().segment(scan["points"][:, :3] @ make_pose_deg(pitch=5)[:3, :3])
    ratio = pitched.obstacles[is_ground].sum() / results["kitti10_0"].obstacles[is_ground].sum()
    rows = [
        [f"Of {len(kitti)} KITTI scans, those with a mark on open road", marked],
        [f"Of {len(scans)} scans, those with a finding", reported],
        ["kitti07_0 without ground beyond 6 m: object points over 30 cm lost", lost_count],
        ["kitti10_0 pitched 5 degrees: ratio of false obstacle points", ratio],
    ]
    print_table("Real scans", ["measure", "value"], rows)


def print_simulated_faults(count: int = 40) -> None:
    rows = []
    for name, sensor in (SENSORS | OTHER_SENSORS).items():
        outcomes = [
            *(score_low_objects(sensor, kind, count, _SEED) for kind in ("road", "slope", "lawn")),
            score_descents(sensor, 2 * count, _SEED),
            [
                is_blocked
                for slope_deg, preset in _SLOPES
                for is_blocked in score_empty_slopes(
                    sensor, slope_deg, count // 2, _SEED, preset=preset
                )
            ],
        ]
        rows.append([name, *(100 * np.mean(outcome) for outcome in outcomes)])
    header = ["sensor", "objects: road", "slope", "lawn", "descents marked", "empty slopes blocked"]
    print_table("Simulated scenes, %", header, rows)
