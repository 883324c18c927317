"""Group the line segments of a simulated street by their vanishing points.

Usage: python vanishing_points.py OUTPUT.png
"""

import sys

import cv2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

import ransac_perception as rp

rng = np.random.default_rng(0)
K = np.array([[500.0, 0.0, 480.0], [0.0, 500.0, 270.0], [0.0, 0.0, 1.0]])
street_axes = cv2.Rodrigues(np.array([0.1, 0.6, 0.0]))[0].T
directions = np.vstack([street_axes[rng.integers(3, size=180)], rng.normal(0, 0.5, (80, 3))])
starts = rng.uniform((-8, -4, 9), (8, 4, 14), directions.shape)
ends = np.stack([starts, starts + 1.8 * directions], axis=1) @ K.T
segments = ends[..., :2] / ends[..., 2:] + rng.normal(0, 0.3, (len(ends), 2, 2))

results = rp.estimate_many(rp.estimate_vanishing_point, segments.reshape(-1, 4), max_models=3)

axes = plt.figure(figsize=(10, 5.5), layout="tight").add_subplot()
axes.add_collection(LineCollection(segments, colors="lightgray", label="outliers"))
for result, color in zip(results, ("C0", "C1", "C2"), strict=False):
    x, y = result.model[:2] / result.model[2]
    label = f"({x:.0f}, {y:.0f}) px: {result.inliers.sum()} segments"
    axes.add_collection(LineCollection(segments[result.inliers], colors=color, label=label))
    axes.plot(x, y, "o", color=color, markersize=12, markeredgecolor="black")
axes.set(xlim=(-300, 1000), ylim=(540, 0), xlabel="x (px)", ylabel="y (px)", aspect="equal")
axes.legend(loc="upper left")
plt.savefig(sys.argv[1])
