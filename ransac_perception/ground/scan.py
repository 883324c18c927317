"""Run the kernels on one scan, in memory that is reused from scan to scan."""

from collections import namedtuple
from typing import Any

import numpy as np

from ransac_perception.geometry.point_blocks import flatten_points
from ransac_perception.ground.airborne_returns import (
    may_have_airborne_returns,
    remove_airborne_returns,
)
from ransac_perception.ground.binning import STREAMS, allocate_cells, bin_scan
from ransac_perception.ground.edges import EDGES_TYPE
from ransac_perception.ground.gravity_alignment import LevelFrame
from ransac_perception.ground.labeling import INVALID, LOOKUP_TYPE, label_points
from ransac_perception.ground.negative_obstacles import DROP_CELLS_TYPE, locate_drops
from ransac_perception.ground.region_fitting import fit_planes
from ransac_perception.ground.scan_state import REPORT_TYPE, ScanReport
from ransac_perception.ground.surface_cells import SURFACE_TYPE

_MAX_REFLECTION_FRACTION = 0.1  # of the ground's points; more hide the ground in most cells
_ReportTuple: Any = namedtuple("_ReportTuple", list(ScanReport.__annotations__))  # type: ignore[misc]


class Workspace:
    """It carries nothing over between scans, so a copy or a pickle is a new one."""

    def __init__(self) -> None:
        self.cells = allocate_cells()
        self.surface, self.lookup = np.zeros(1, SURFACE_TYPE), np.zeros(1, LOOKUP_TYPE)
        self.drop_cells, self.edges = np.zeros(1, DROP_CELLS_TYPE), np.zeros(1, EDGES_TYPE)
        self.subcells, self.sample = np.empty(0, np.uint32), np.empty(0, np.int32)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()

    def reserve_points(self, count: int) -> None:
        if count >= len(self.subcells):
            capacity = count + count // 8 + 1  # pages that are never written use no memory
            self.subcells = np.empty(capacity, np.uint32)
            self.sample = np.empty(2 * (capacity + STREAMS), np.int32)


class Scan:
    """`subcells` is valid until the next scan in the same workspace; the other arrays are new."""

    def __init__(
        self, cloud: np.ndarray, frame: LevelFrame, options: np.ndarray, workspace: Workspace
    ) -> None:
        workspace.reserve_points(len(cloud))
        self.cloud, self.subcells = cloud, workspace.subcells[: len(cloud)]
        self.labels = np.empty(len(cloud), np.uint8)
        self.heights = np.empty(len(cloud), np.float32)  # the level frame's z until it is labelled
        self.report: Any = None  # the fields of `ScanReport`, after each step
        self._frame, self._options, self._workspace = frame, options, workspace
        self._values, self._stride = flatten_points(cloud)
        self._reports, self._drop_count = np.zeros(1, REPORT_TYPE), 0

    def fit_planes(self, planes: np.ndarray, deadline: float) -> bool:
        """Replace the priors in `planes` by this scan's planes, if it has any ground."""
        binned = self._workspace.sample, self._workspace.cells
        transforms = self._frame.level_from_cloud, self._frame.body_from_cloud
        per_point = self.subcells, self.heights
        bin_scan(self._values, self._stride, *transforms, *per_point, *binned, self._reports)
        has_ground = fit_planes(*binned, planes, self._options, self._reports, deadline)
        self.report = _ReportTuple._make(self._reports.item())
        return has_ground

    def label_points(self, planes: np.ndarray, ground_streaks: np.ndarray) -> np.ndarray:
        """Fill `labels` and `heights`, and return the drops' marks in the level frame."""
        workspace, state = self._workspace, (self._options, self._reports)
        grid = workspace.sample, workspace.cells, workspace.surface, workspace.lookup
        per_point = self.subcells, self.labels, self.heights
        label_points(*grid, planes, *per_point, *state)
        drop_state = workspace.drop_cells, workspace.edges, ground_streaks
        marks = locate_drops(*grid, *drop_state, *per_point, *state)
        self.report, self._drop_count = _ReportTuple._make(self._reports.item()), len(marks)
        return marks

    def remove_dense_reflections(self) -> "Scan | None":
        """A scan without the reflections, if they are so many that it should be fitted again."""
        reflection_count = self.report.below_count - self._drop_count
        if reflection_count <= _MAX_REFLECTION_FRACTION * self.report.inlier_count:
            return None
        cloud = np.where(self.labels[:, None] == INVALID, np.float32(np.nan), self.cloud[:, :3])
        cleaned = Scan(cloud, self._frame, self._options, self._workspace)
        for name in ("trials", "trials_needed"):  # max_trials caps their sum
            cleaned._reports[name] = self._reports[name]
        return cleaned

    def remove_airborne_returns(self) -> int:
        """Make the returns from rain or snow invalid, and return their number."""
        count = self.report.return_count
        if not may_have_airborne_returns(self.report.sparse_cell_count, count):
            return 0
        return remove_airborne_returns(
            self._values, self._stride, self.subcells, self.labels, count
        )
