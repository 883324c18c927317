"""Object-level scores on real scans: low objects ray-cast onto roads, phantoms and drop marks."""

import numpy as np
from scipy.spatial import cKDTree

from support.data import DATA_DIRECTORY

RANGE_BANDS_M = ((4, 10), (10, 20), (20, 35))
_ROAD_CLASSES = (40, 60)  # SemanticKITTI's road and lane marking
_TERRAIN_CLASS = 72
_LANE_HALF_WIDTH_M = 2.0
_CLEARANCE_M = 0.4
_PHANTOM_CELL_M = 0.2
_OBJECTS_PER_SCAN = 6


def load_scans(pattern):
    """The real scans whose names start with `pattern`, by name."""
    paths = sorted(DATA_DIRECTORY.glob(f"lidar/{pattern}*.npz"))
    return {path.stem: dict(np.load(path)) for path in paths}


def get_truth_without_terrain(scan):
    return np.where(scan["kind"] == _TERRAIN_CLASS, -1, scan["ground"])


def find_open_road(scan):
    """The mask of road points at least 0.4 m from any other class, cached in `scan`.

    Where the scan has no classes, the ground in the vehicle's own lane counts as road.
    """
    if "open_road" not in scan:
        xy = scan["points"][:, :2]
        if "kind" in scan:
            road = surface = np.isin(scan["kind"], _ROAD_CLASSES)
        else:
            surface = scan["ground"] == 1
            road = surface & (np.abs(xy[:, 1]) < _LANE_HALF_WIDTH_M)
        distances, _ = cKDTree(xy[~surface]).query(xy[road], distance_upper_bound=_CLEARANCE_M)
        scan["open_road"] = np.zeros(len(xy), bool)
        scan["open_road"][road] = distances > _CLEARANCE_M
    return scan["open_road"]


def count_phantom_cells(scan, obstacles):
    """The number of 20 cm cells of open road that hold a point of the mask `obstacles`."""
    xy = scan["points"][find_open_road(scan) & obstacles, :2]
    return len(np.unique(np.floor(xy / _PHANTOM_CELL_M), axis=0))


def has_mark_on_open_road(scan, marks):
    road = scan["points"][find_open_road(scan), :2]
    return len(marks) > 0 and cKDTree(marks[:, :2]).query(road)[0].min() < _PHANTOM_CELL_M


def insert_objects(scan, range_band, rng):
    """A copy of the points with boxes of 12 to 40 cm on the road, cast along the scan's own rays.

    Also returns, for each box with at least 3 returns over 8 cm high, the indices of those.
    """
    points, road = scan["points"].copy(), scan["points"][find_open_road(scan), :3].astype(float)
    ranges = np.hypot(road[:, 0], road[:, 1])
    weights = ranges**3 * ((ranges > range_band[0]) & (ranges < range_band[1]))
    azimuths, objects, used_azimuths = np.arctan2(points[:, 1], points[:, 0]), [], []
    if not weights.any():
        return points, objects
    for centre in rng.choice(road, _OBJECTS_PER_SCAN, p=weights / weights.sum()):
        distance, azimuth = np.hypot(*centre[:2]), np.arctan2(centre[1], centre[0])
        offsets = road[np.linalg.norm(road - centre, axis=1) < 1.5] - centre
        if any(abs(np.angle(np.exp(1j * (azimuth - a)))) < 2.5 / distance for a in used_azimuths):
            continue
        used_azimuths.append(azimuth)
        design = np.column_stack([offsets[:, :2], np.ones(len(offsets))])
        a, b, c = np.linalg.solve(design.T @ design + np.diag([1, 1, 0]), design.T @ offsets[:, 2])
        yaw, size = rng.uniform(0, np.pi), rng.uniform((0.3, 0.3, 0.12), (1.8, 0.8, 0.4))
        axes = np.array(
            [[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [-a, -b, 1]]
        )
        origin = axes @ -centre - (0, 0, c + size[2] / 2)
        rays = np.flatnonzero(np.cos(azimuths - azimuth) > np.cos(1.2 / distance))
        directions = points[rays, :3] @ axes.T
        with np.errstate(divide="ignore"):
            slabs = (np.array([-size / 2, size / 2])[:, None] - origin) / directions
        entry, departure = slabs.min(axis=0).max(axis=1), slabs.max(axis=0).min(axis=1)
        is_hit = (entry < departure) & (entry < 1) & (entry > 0)
        hits, heights = rays[is_hit], (origin[2] + entry * directions[:, 2] + size[2] / 2)[is_hit]
        points[hits, :3] *= (entry[is_hit] + rng.normal(0, 0.015 / distance, len(hits)))[:, None]
        if (heights > 0.08).sum() >= 3:
            objects.append(hits[heights > 0.08])
    return points, objects


def score_objects(find_obstacles, scans, range_band, repeats, seed=0):
    """For each inserted object, whether the mask `find_obstacles(points)` holds a point of it."""
    rng, detected = np.random.default_rng(seed), []
    for scan in list(scans) * repeats:
        points, objects = insert_objects(scan, range_band, rng)
        obstacles = find_obstacles(points)
        detected += [obstacles[indices].any() for indices in objects]
    return detected
