"""Find the floor and the walls of a room by sequential RANSAC.

Usage: python room_planes.py OUTPUT.png [POINTS.npy]. Without points it simulates a scan.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ransac_perception as rp


def simulate_room():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, (6, 4, 2.5), (12_000, 3))
    points[:5000, 2], points[5000:8000, 1], points[8000:10_000, 0] = 0.0, 4.0, 0.0
    return points + rng.normal(0, 0.01, points.shape)


points = np.load(sys.argv[2])[:, :3] if len(sys.argv) > 2 else simulate_room()
planes = rp.estimate_many(rp.estimate_plane, points, min_inliers=len(points) // 50, max_models=8)

axes = plt.figure(figsize=(9, 6), layout="tight").add_subplot(projection="3d")
is_clutter = ~np.any([plane.inliers for plane in planes], axis=0)
axes.scatter(*points[is_clutter].T, s=1, c="lightgray", label="clutter")
for plane in planes:
    kind = "horizontal" if abs(plane.model.normal[2]) > 0.9 else "wall"
    axes.scatter(*points[plane.inliers].T, s=1, label=f"{kind}: {plane.inliers.sum()} points")
axes.set(xlabel="x (m)", ylabel="y (m)", zlabel="z (m)", aspect="equal")
axes.legend(markerscale=8)
plt.savefig(sys.argv[1])
