"""Load or compile the kernels of loop closure, in two tasks that share none."""

import numpy as np

from ransac_perception.geometry.camera import Camera, PinholeView
from ransac_perception.geometry.se3 import se3_exp, se3_log
from ransac_perception.relocalization.extraction import FrameImages
from ransac_perception.relocalization.mapper import Mapper
from ransac_perception.relocalization.optimization import optimize_graph
from ransac_perception.relocalization.pose_graph import PoseGraph, transform_covariance
from ransac_perception.relocalization.segment import OdometryFrame, compute_offsets


def warm_up_recognition() -> None:
    """Map one random stereo view, and relocalise in it."""
    texture = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    left = texture.repeat(4, axis=0).repeat(4, axis=1)
    camera = Camera([[100, 0, 80], [0, 100, 80], [0, 0, 1]])
    view, valid_mask = PinholeView(camera, camera.K), np.ones(left.shape, bool)
    images = FrameImages(left, np.roll(left, -5, axis=1), 0.1, view, valid_mask, None)
    frame, mapper = OdometryFrame(0.0, np.eye(4), np.eye(4), np.zeros((6, 6))), Mapper()
    for _ in range(2):
        mapper.start_query(mapper.start_segment(None), frame, images)
        mapper.run_query(np.inf)


def warm_up_graph() -> None:
    compute_offsets(np.eye(4), np.eye(4))
    graph = PoseGraph()
    first, second = (graph.add_node(pose=np.eye(4)) for _ in range(2))
    covariance = transform_covariance(se3_exp(se3_log(np.eye(4))), np.eye(6))
    graph.add_edge(first, second, np.eye(4), covariance, is_loop=False)
    optimize_graph(graph).compute_path_covariance(first, second)
