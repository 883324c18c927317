"""Configure a process that hosts pipelines: thread pools, the allocator and missing modules."""

import ctypes
import os
import shlex
import sys

_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_THRESHOLD = -3
# The rest of ROS is built against these, so a copy from pip would break it.
_SYSTEM_PACKAGES = {
    "numpy": "python3-numpy",
    "cv2": "python3-opencv",
    "scipy": "python3-scipy",
    "yaml": "python3-yaml",
}
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


def prepare_process() -> None:
    """Apply all of the settings below. Call before NumPy is imported."""
    # Numba imports coverage if it can, and fails on versions before 7.6.1, such as Ubuntu 24.04's.
    sys.modules.setdefault("coverage", None)  # type: ignore[arg-type]
    configure_allocator()
    limit_thread_pools()


def limit_thread_pools() -> None:
    """Default each thread pool to one thread. Call before NumPy is imported."""
    for name in _THREAD_COUNT_VARIABLES:
        os.environ.setdefault(name, "1")

    import cv2

    # The TBB builds of OpenCV, such as Ubuntu's, do not read the variable.
    cv2.setNumThreads(int(os.environ["OPENCV_FOR_THREADS_NUM"]))


def configure_allocator() -> None:
    """Have glibc reuse large blocks: faulting in fresh pages for each cloud takes milliseconds."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # replay also runs on macOS
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def format_install_hint(module: str) -> str:
    """The command that installs `module` for this interpreter."""
    if module == "rclpy":
        return "source /opt/ros/<distro>/setup.bash, or process a bag with ransac-perception replay"
    if module in _SYSTEM_PACKAGES:
        return f"sudo apt install {_SYSTEM_PACKAGES[module]}"
    if module.endswith(("_msgs", "_srvs")):
        distro = os.environ.get("ROS_DISTRO", "<distro>")
        return f"sudo apt install ros-{distro}-{module.replace('_', '-')}"
    in_venv = sys.prefix != sys.base_prefix
    options = [] if in_venv else ["--user", "--break-system-packages"]
    return shlex.join([sys.executable, "-m", "pip", "install", *options, module])
