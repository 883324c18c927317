from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

# colcon build --symlink-install runs a symbolic link to this file, in another directory.
SOURCE_DIRECTORY = Path(__file__).resolve().parent
MANIFEST = ElementTree.parse("package.xml").getroot()
NAME = MANIFEST.findtext("name")
SHARE = f"share/{NAME}"
NODES = ["ground_removal", "visual_odometry", "feature_tracker"]
DATA_DIRECTORIES = ["launch", "config", "launch/sensors"]


def list_files(directory):
    return sorted(str(path) for path in Path(directory).glob("*") if path.is_file())


setup(
    name=NAME,
    version=MANIFEST.findtext("version"),
    description=MANIFEST.findtext("description"),
    maintainer=MANIFEST.findtext("maintainer"),
    maintainer_email=MANIFEST.find("maintainer").get("email"),
    license=MANIFEST.findtext("license"),
    python_requires=">=3.10",
    packages=find_packages(include=[f"{NAME}*"]),
    package_data={"": ["*.html", "*.css", "*.js", "templates/*", "*.pyi", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (SHARE, ["package.xml", "resource/path.dsv", "resource/plugin.xml"]),
        *((f"{SHARE}/{directory}", list_files(directory)) for directory in DATA_DIRECTORIES),
    ],
    # colcon installs none of these, so a ROS system keeps its own NumPy, SciPy and OpenCV.
    install_requires=[
        "numpy>=1.24",
        "opencv-python-headless>=4.5.4",
        "scipy>=1.8",
        *(SOURCE_DIRECTORY / "requirements/runtime.txt").read_text().splitlines(),
    ],
    extras_require={"dask": ["dask[distributed]"], "sklearn": ["scikit-learn"], "test": ["pytest"]},
    entry_points={
        "console_scripts": [
            f"ransac-perception = {NAME}.cli:main",
            *(f"{node} = {NAME}.ros.main:run_{node}" for node in NODES),
        ]
    },
    zip_safe=False,
)
