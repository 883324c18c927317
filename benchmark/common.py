"""Timing and table output for every benchmark."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def time_interleaved(
    calls: Mapping[str, Callable[[], object]], repeats: int = 5
) -> dict[str, float]:
    """Median CPU milliseconds of each call. Calls are interleaved, so load affects all equally."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.process_time()
            call()
            times[name].append(1e3 * (time.process_time() - start))
    return {name: statistics.median(values) for name, values in times.items()}


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
