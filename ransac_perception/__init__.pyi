# The public API. `__init__.py` reads this file, and imports each name on its first use.
from ransac_perception.diagnostics.findings import Finding as Finding
from ransac_perception.diagnostics.findings import Level as Level
from ransac_perception.errors import InputError as InputError
from ransac_perception.errors import ParameterError as ParameterError
from ransac_perception.estimation.result import Estimate as Estimate
from ransac_perception.estimation.sequential_ransac import estimate_many as estimate_many
from ransac_perception.estimation.validation import required_trials as required_trials
from ransac_perception.geometry.camera import Camera as Camera
from ransac_perception.ground.config import GroundConfig as GroundConfig
from ransac_perception.ground.elevation_map import ElevationMap as ElevationMap
from ransac_perception.ground.elevation_map_cells import CellState as CellState
from ransac_perception.ground.labeling import Label as Label
from ransac_perception.ground.result import Segmentation as Segmentation
from ransac_perception.ground.segmenter import GroundSegmenter as GroundSegmenter
from ransac_perception.models.absolute_pose import estimate_absolute_pose as estimate_absolute_pose
from ransac_perception.models.affine import estimate_affine as estimate_affine
from ransac_perception.models.circle import estimate_circle as estimate_circle
from ransac_perception.models.cloud_registration import register_clouds as register_clouds
from ransac_perception.models.cylinder import estimate_cylinder as estimate_cylinder
from ransac_perception.models.fundamental import estimate_fundamental as estimate_fundamental
from ransac_perception.models.homography import estimate_homography as estimate_homography
from ransac_perception.models.line import estimate_line as estimate_line
from ransac_perception.models.maximum_consensus import maximize_consensus as maximize_consensus
from ransac_perception.models.plane import estimate_plane as estimate_plane
from ransac_perception.models.python_model import estimate_model as estimate_model
from ransac_perception.models.ransac_regressor import RansacRegressor as RansacRegressor
from ransac_perception.models.regression import estimate_regression as estimate_regression
from ransac_perception.models.relative_pose import estimate_relative_pose as estimate_relative_pose
from ransac_perception.models.rigid import estimate_rigid as estimate_rigid
from ransac_perception.models.similarity import estimate_similarity as estimate_similarity
from ransac_perception.models.sphere import estimate_sphere as estimate_sphere
from ransac_perception.models.vanishing_point import (
    estimate_vanishing_point as estimate_vanishing_point,
)
from ransac_perception.motion.deskew import deskew_points as deskew_points
from ransac_perception.odometry.camera_rig import Rig as Rig
from ransac_perception.odometry.config import OdometerConfig as OdometerConfig
from ransac_perception.odometry.frontend.tracker import FeatureTracker as FeatureTracker
from ransac_perception.odometry.observations import Pairs as Pairs
from ransac_perception.odometry.observations import PointMatches as PointMatches
from ransac_perception.odometry.observations import Tracks as Tracks
from ransac_perception.odometry.result import Odometry as Odometry
from ransac_perception.odometry.result import State as State
from ransac_perception.odometry.visual_odometer import VisualOdometer as VisualOdometer
from ransac_perception.relocalization.result import Loop as Loop
from ransac_perception.relocalization.result import SlamResult as SlamResult
from ransac_perception.relocalization.visual_slam import VisualSlam as VisualSlam

__version__: str
