"""`python -m ransac_perception` is `ransac-perception`."""

import sys

from ransac_perception.cli import main

if __name__ == "__main__":
    sys.exit(main())
