"""Stitch two views: SIFT matches, a homography and a warp.

Usage: python panorama.py OUTPUT.png [LEFT RIGHT]. Without images it renders two views.
"""

import sys

import cv2
import matplotlib.pyplot as plt
import numpy as np

import ransac_perception as rp


def render_views():
    rng, scene = np.random.default_rng(0), np.full((400, 900, 3), 235, np.uint8)
    for x, y, size, *color in rng.integers(
        (0, 0, 6, 0, 0, 0), (900, 400, 40, 255, 255, 255), (500, 6)
    ).tolist():
        cv2.rectangle(scene, (x, y), (x + size, y + size // 2), color, -1)
    right_from_scene = np.array([[1.1, 0.06, -400.0], [0.02, 1.1, -25.0], [2e-4, 0.0, 1.0]])
    return scene[:, :540], cv2.warpPerspective(scene, right_from_scene, (480, 380))


left, right = map(cv2.imread, sys.argv[2:4]) if len(sys.argv) > 2 else render_views()
sift = cv2.SIFT_create()
left_keypoints, left_descriptors = sift.detectAndCompute(left, None)
right_keypoints, right_descriptors = sift.detectAndCompute(right, None)
matches = cv2.BFMatcher().match(right_descriptors, left_descriptors)
x_right = np.array([right_keypoints[match.queryIdx].pt for match in matches])
x_left = np.array([left_keypoints[match.trainIdx].pt for match in matches])

result = rp.estimate_homography(x_right, x_left, quality=[-match.distance for match in matches])
if not result.ok:
    sys.exit(f"the images cannot be stitched: {result.verdict}")

height, width = left.shape[:2]
panorama = cv2.warpPerspective(right, result.model, (int(1.8 * width), height))
panorama[:, :width] = left
plt.figure(figsize=(10, 4.6), layout="tight")
plt.imshow(panorama[..., ::-1])
plt.scatter(*x_left[result.inliers].T, s=8, c="lime", edgecolors="black", linewidths=0.3)
plt.title(f"{result.inliers.sum()} inliers of {len(matches)} matches, noise {result.sigma:.2f} px")
plt.axis("off")
plt.savefig(sys.argv[1])
