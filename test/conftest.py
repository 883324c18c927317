import inspect
import zlib

import pytest

from support.data import DATA_DIRECTORY

# Tests of the code that depends most on the versions of rclpy, OpenCV, Qt, rosbags or Numba.
_EVERY_LEG_PATHS = (
    "test/core/",
    "test/messages/",
    "test/pipelines/test_pipeline_base.py",
    "test/replay/test_bag_reading.py",
    "test/ros/test_live_process.py",
    "test/ros/test_live_results.py",
    "test/ros/test_panel.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--leg",
        type=int,
        choices=(0, 1),
        help="run one of CI's two legs: the every_leg tests, and half of the others",
    )


def pytest_collection_modifyitems(config, items):
    """Split by test function, so that each leg's libraries see a sample of every area."""
    leg = config.getoption("--leg")

    def is_selected(item):
        if item.nodeid.startswith(_EVERY_LEG_PATHS) or item.get_closest_marker("every_leg"):
            return True
        if "importorskip" in inspect.getsource(item.function):  # one leg may lack that library
            return True
        return zlib.crc32(item.nodeid.partition("[")[0].encode()) % 2 == leg

    if leg is not None:
        config.hook.pytest_deselected(items=[item for item in items if not is_selected(item)])
        items[:] = filter(is_selected, items)


@pytest.fixture(scope="session")
def data():
    """The directory of real data (RANSAC_PERCEPTION_DATA); tests that need it skip without it."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"no real data at {DATA_DIRECTORY}")
    return DATA_DIRECTORY
