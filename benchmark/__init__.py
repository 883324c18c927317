"""Each feature beside its peers, in one run. See docs/benchmarks.md."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "test"))  # for the scenes in `support`
