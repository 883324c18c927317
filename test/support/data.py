"""The location of the real data, which is not part of the project."""

import os
from pathlib import Path

_DEFAULT_DIRECTORY = Path(__file__).resolve().parents[3] / "shared/data"
DATA_DIRECTORY = Path(os.environ.get("RANSAC_PERCEPTION_DATA", _DEFAULT_DIRECTORY))
