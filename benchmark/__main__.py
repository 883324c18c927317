"""Run the named benchmarks, or all, each in its own process so that none disturbs the next."""

import argparse
import subprocess
import sys

from ransac_perception.process_setup import limit_thread_pools

AREAS = (
    "estimators",
    "ground",
    "terrain",
    "odometry",
    "odometry_simulated",
    "odometry_fusion",
    "relocalization",
    "replay",
    "live",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmark", description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS, help=", ".join(AREAS))
    limit_thread_pools()  # the children inherit it
    runs = [
        subprocess.run([sys.executable, "-m", f"benchmark.{area}"], check=False)
        for area in parser.parse_args().areas
    ]
    return int(any(run.returncode for run in runs))


if __name__ == "__main__":
    sys.exit(main())
