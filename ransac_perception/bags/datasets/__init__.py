"""Dataset directories as the messages that their sensors would have published."""

from pathlib import Path

import yaml

from ransac_perception.bags.datasets import euroc, kitti, scans, tum
from ransac_perception.bags.datasets.dataset import Dataset
from ransac_perception.errors import InputError

_LOADERS = {
    "KITTI odometry": kitti.load_sequence,
    "TUM RGB-D": tum.load_sequence,
    "EuRoC": euroc.load_sequence,
    "scan": scans.load_sequence,
}


def load_dataset(directory: Path) -> Dataset:
    """Index the sequence in `directory`. Its images and scans are read when they are replayed."""
    for layout, load_sequence in _LOADERS.items():
        try:
            if dataset := load_sequence(directory):
                return dataset
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            raise InputError(f"{directory} is not a valid {layout} directory: {error!r}") from error
    sequences = sorted([*directory.glob("sequences/*/"), *directory.glob("*/")], key=_rank_hint)
    hint = f"; pass each recording separately, such as {sequences[0]}" if sequences else ""
    raise InputError(
        f"{directory} contains no .mcap, .db3 or .bag file, no .bin, .pcd or .ply scan, and no "
        f"KITTI (calib.txt), TUM RGB-D (rgb.txt) or EuRoC (mav0) sequence{hint}"
    )


def _rank_hint(path: Path) -> tuple[bool, str]:
    return path.parent.name != "sequences", path.name
