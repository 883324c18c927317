"""A typical OpenCV odometer, which is the benchmark's time reference.

Each frame: goodFeaturesToTrack(600, 0.01, 10), default calcOpticalFlowPyrLK to the next and to the
right image, and solvePnPRansac at 1.5 pixels with 300 iterations.
"""

import cv2
import numpy as np


class OpenCvOdometer:
    """For rectified stereo (with `baseline`) or depth images."""

    def __init__(self, camera, baseline=None):
        self.camera, self.baseline = camera, baseline
        self.pose = np.eye(4)
        self.previous = None

    def track(self, image, right=None, depth=None):
        """The pose of the optical frame."""
        if self.previous is not None:
            self.pose = self.pose @ np.linalg.inv(self._estimate_motion(image, *self.previous))
        corners = cv2.goodFeaturesToTrack(image, 600, 0.01, 10)
        if right is not None:
            right_corners, found, _ = cv2.calcOpticalFlowPyrLK(image, right, corners, None)
            disparity, vertical = (corners - right_corners)[:, 0].T
            is_valid = (found[:, 0] == 1) & (np.abs(vertical) < 1.5) & (disparity > 1)
            z = self.camera.K[0, 0] * self.baseline / np.maximum(disparity, 1)
        else:
            z = depth[corners[:, 0, 1].astype(int), corners[:, 0, 0].astype(int)]
            is_valid = z > 0
        points = self.camera.unproject_pixels(corners[is_valid, 0]) * z[is_valid, None]
        self.previous = image, corners[is_valid], points
        return self.pose

    def _estimate_motion(self, image, before, corners, points):
        pixels, found, _ = cv2.calcOpticalFlowPyrLK(before, image, corners, None)
        found, motion = found[:, 0] == 1, np.eye(4)
        solved, rotation, translation, _ = cv2.solvePnPRansac(
            points[found],
            pixels[found],
            self.camera.K,
            self.camera.distortion,
            iterationsCount=300,
            reprojectionError=1.5,
        )
        if solved:
            motion[:3, :3], motion[:3, 3] = cv2.Rodrigues(rotation)[0], translation[:, 0]
        return motion
