"""The robust estimators beside OpenCV, PoseLib, COLMAP, SupeRANSAC, Open3D and scikit-learn.

Each case times the public Python call of every library on the same scenes, interleaved and in CPU
time. Speed-ups are medians against the fastest peer; errors are geometric means against the most
accurate one. The peers get a threshold, and ours is timed both with it and with default arguments.
A peer that exceeds its time budget skips the remaining scenes, and is compared on those it ran.
A short call is timed on its second run. Arguments select sections: `grid small real ...`.
"""

import functools
import statistics
import sys
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np

import ransac_perception as rp
from benchmark import estimators_peers as peers
from benchmark.common import print_table, time_interleaved
from support.data import DATA_DIRECTORY
from support.estimator_scenes import MODELS, EstimatorScene, load_real_pair, make_generators

THRESHOLDS_PX = {"essential": 1.5, "absolute_pose": 2.0, "homography": 2.0, "fundamental": 1.5}
OURS = "ours"
DEFAULT = "ours, default"
MIN_UNREPEATED_MS = 5.0  # a longer call gains nothing from warm caches
MAX_ERROR = 100.0  # also the error of a missing model
MIN_ACCURACY_SCENES = 8  # with fewer, a peer's error is not compared


class RealSet(NamedTuple):
    directory: str
    model: str
    thresholds: tuple[float, float, float]  # the peers get the middle one
    auc_limit: float  # degrees or pixels
    run_count: int


REAL_SETS = [
    RealSet("essential", "essential", (0.5, 1.0, 2.0), 5.0, 1),
    RealSet("wide_baseline", "essential", (0.5, 1.0, 2.0), 10.0, 1),
    RealSet("indoor", "essential", (0.5, 1.0, 2.0), 20.0, 1),
    RealSet("indoor", "absolute_pose", (2.0, 4.0, 8.0), 10.0, 1),
    RealSet("homography", "homography", (1.5, 3.0, 6.0), 10.0, 5),
    RealSet("extreme_view", "homography", (2.0, 4.0, 8.0), 20.0, 5),
    RealSet("fundamental", "fundamental", (0.5, 1.0, 2.0), 10.0, 5),
    RealSet("registration", "rigid", (0.05, 0.075, 0.1), 15.0, 1),
]


class Comparison(NamedTuple):
    our_ms: float
    fastest_peer: str
    speed_up: float
    default_speed_up: float
    most_accurate_peer: str
    error_ratio: float
    default_error_ratio: float


HEADER = [name.replace("_", " ") for name in Comparison._fields]


class Measurements:
    """The times and errors of each call, in the order of the scenes."""

    def __init__(
        self,
        scenes: Iterable[EstimatorScene],
        make_calls: Callable[[EstimatorScene], dict],
        budget_s: float,
    ) -> None:
        self.times_ms, self.errors = defaultdict(list), defaultdict(list)
        for scene in scenes:
            for name, call in make_calls(scene).items():
                if name in (OURS, DEFAULT) or sum(self.times_ms[name]) < 1e3 * budget_s:
                    elapsed_ms, model = time_call(call)
                    is_short = elapsed_ms < MIN_UNREPEATED_MS or name in (OURS, DEFAULT)
                    self.times_ms[name].append(time_call(call)[0] if is_short else elapsed_ms)
                    self.errors[name].append(compute_error(scene, model))
        self.peers = [name for name in self.errors if name not in (OURS, DEFAULT)]

    def compute_speed_up(self, ours: str, peer: str) -> float:
        peer_ms = self.times_ms[peer]
        return statistics.median(peer_ms) / statistics.median(self.times_ms[ours][: len(peer_ms)])

    def compute_error_ratio(self, ours: str, peer: str) -> float:
        return statistics.geometric_mean(
            a / b for a, b in zip(self.errors[ours], self.errors[peer], strict=False)
        )

    def compare_with_peers(self) -> Comparison:
        fastest = min(self.peers, key=functools.partial(self.compute_speed_up, OURS))
        min_count = min(MIN_ACCURACY_SCENES, max(len(self.errors[name]) for name in self.peers))
        candidates = [name for name in self.peers if len(self.errors[name]) >= min_count]
        best = max(candidates, key=functools.partial(self.compute_error_ratio, OURS))
        speed_ups = (self.compute_speed_up(ours, fastest) for ours in (OURS, DEFAULT))
        error_ratios = (self.compute_error_ratio(ours, best) for ours in (OURS, DEFAULT))
        return Comparison(
            statistics.median(self.times_ms[OURS]), fastest, *speed_ups, best, *error_ratios
        )


def time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = call()
    return 1e3 * (time.process_time() - start), result


def compute_error(scene: EstimatorScene, model: Any) -> float:
    if model is None:
        return MAX_ERROR
    try:
        return float(np.fmax(np.fmin(scene.compute_error(model), MAX_ERROR), 1e-9))
    except (TypeError, ValueError, cv2.error):  # each library returns a missing model differently
        return MAX_ERROR


def compute_auc(errors: list[float], limit: float) -> float:
    return float(np.clip(1.0 - np.array(errors) / limit, 0.0, 1.0).mean())


def make_our_calls(
    estimate: Callable[..., Any], data: tuple, threshold: float, **options: Any
) -> dict:
    return {
        OURS: lambda: estimate(*data, threshold=threshold, **options).model,
        DEFAULT: lambda: estimate(*data, **options).model,
    }


def make_all_calls(model: str, threshold: float, scene: EstimatorScene) -> dict:
    return make_our_calls(scene.estimate, scene.data, threshold) | peers.make_calls(
        model, threshold, scene.data
    )


def make_scenes(
    model: str, scene_count: int, count: int, inlier_ratio: float, **layout: Any
) -> list[EstimatorScene]:
    return [
        MODELS[model](rng, count, inlier_ratio, **layout) for rng in make_generators(scene_count)
    ]


def compare_case(model: str, threshold: float, count: int, inlier_ratio: float) -> Comparison:
    scenes = make_scenes(
        model, 1 if count > 10_000 else 20 if inlier_ratio > 0.3 else 8, count, inlier_ratio
    )
    return Measurements(
        scenes, functools.partial(make_all_calls, model, threshold), 0.1
    ).compare_with_peers()


def print_cases(counts: tuple[int, ...], inlier_ratios: tuple[float, ...]) -> None:
    summary, cases = [], [(count, ratio) for count in counts for ratio in inlier_ratios]
    for model, threshold in THRESHOLDS_PX.items():
        results = [compare_case(model, threshold, *case) for case in cases]
        rows = [[*case, *result] for case, result in zip(cases, results, strict=True)]
        print_table(f"{model}, 0.5 px noise", ["matches", "inliers", *HEADER], rows)
        fields = "speed_up", "default_speed_up", "error_ratio", "default_error_ratio"
        means = [
            statistics.geometric_mean(getattr(result, field) for result in results)
            for field in fields
        ]
        summary.append([model, *means, min(result.speed_up for result in results)])
    header = ["model", "speed up", "default", "error ratio", "default", "minimum speed up"]
    print_table(f"Geometric means over {counts} matches", header, summary)


def print_real_sets() -> None:
    rows = []
    for directory, model, thresholds, auc_limit, run_count in REAL_SETS:
        paths, rng = (
            sorted((DATA_DIRECTORY / "matches" / directory).glob("*.npz")),
            np.random.default_rng(0),
        )
        pairs = [
            load_real_pair(path, rng, model)
            for _ in range(run_count)
            for path in rng.permutation(paths)
        ]
        if not pairs:
            continue
        measurements = Measurements(
            pairs, functools.partial(make_all_calls, model, thresholds[1]), 5.0
        )
        errors = measurements.errors
        fixed_errors = (
            [compute_error(pair, pair.fit(threshold=threshold).model) for pair in pairs]
            for threshold in thresholds[::2]
        )
        fixed_auc = max(compute_auc(values, auc_limit) for values in (errors[OURS], *fixed_errors))
        leads = {
            name: compute_auc(errors[DEFAULT][: len(errors[name])], auc_limit)
            - compute_auc(errors[name], auc_limit)
            for name in measurements.peers
        }
        comparison, best = measurements.compare_with_peers(), min(leads, key=leads.get)
        accuracy = [
            compute_auc(errors[DEFAULT], auc_limit),
            fixed_auc,
            f"{best} ({len(errors[best])} runs)",
            leads[best],
        ]
        rows.append([directory, model, *comparison[:4], *accuracy])
    header = ["set", "model", *HEADER[:4], "default AUC", "best fixed AUC", "best peer", "our lead"]
    print_table("Real matches", header, rows)


def fit_parabola(rows: np.ndarray) -> np.ndarray:
    return np.polyfit(rows[:, 0], rows[:, 1], 2)


def compute_parabola_residuals(model: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.polyval(model, rows[:, 0]) - rows[:, 1]


def make_parabola_scene(
    rng: np.random.Generator, count: int, inlier_ratio: float
) -> EstimatorScene:
    x, is_inlier = rng.uniform(-14, 14, count), rng.random(count) < inlier_ratio
    y = np.where(is_inlier, x * x + rng.normal(0, 0.5, count), rng.uniform(0, 200, count))
    data = np.column_stack([x, y]), fit_parabola, compute_parabola_residuals, 3
    return EstimatorScene(
        rp.estimate_model, data, is_inlier, None, lambda m: np.abs(np.polyval(m, x) - x * x).mean()
    )


def make_python_calls(scene: EstimatorScene) -> dict:
    return make_our_calls(scene.estimate, scene.data, 1.5) | {
        "scikit-image": peers.make_skimage_call(*scene.data, 1.5)
    }


def print_other_models() -> None:
    rows, cases = [], ((100, 0.7), (1000, 0.3), (1000, 0.7), (10_000, 0.5))
    for model in ("affine", "similarity_2d", "rigid", "plane", "regression"):
        threshold = 1.5 if model in ("plane", "regression") else 2.5
        rows += [[model, *case, *compare_case(model, threshold, *case)] for case in cases]
    for case in cases:
        scenes = [make_parabola_scene(rng, *case) for rng in make_generators(10)]
        rows.append(
            [
                "plain Python",
                *case,
                *Measurements(scenes, make_python_calls, 0.3).compare_with_peers(),
            ]
        )
    print_table("Other models", ["model", "rows", "inliers", *HEADER], rows)


def make_variant_calls(variant: str, scene: EstimatorScene) -> dict:
    """For PROSAC the quality is noisy: an inlier's is two standard deviations higher."""
    quality = 2.0 * scene.is_inlier + np.random.default_rng(0).normal(size=len(scene.is_inlier))
    order = np.argsort(-quality) if variant == "PROSAC" else slice(None)
    options = {
        "MAGSAC++": {"score": "magsac"},
        "LMedS": {"score": "lmeds"},
        "PROSAC": {"quality": quality[order]},
    }
    data = tuple(array[order] for array in scene.data)
    return make_our_calls(
        scene.estimate, data, 2.0, **options.get(variant, {})
    ) | peers.make_variant_calls(variant, 2.0, *data)


def print_variants() -> None:
    cases = {
        "MAGSAC++": make_scenes("homography", 20, 1200, 0.4),
        "LMedS": make_scenes("homography", 20, 1200, 0.7),
        "PROSAC": make_scenes("homography", 20, 1200, 0.2),
        "SPRT": make_scenes("homography", 20, 1200, 0.2),
        "DEGENSAC": make_scenes("fundamental", 20, 1200, 0.6, plane_ratio=0.95),
    }
    rows = [
        [
            variant,
            *Measurements(
                scenes, functools.partial(make_variant_calls, variant), 1.0
            ).compare_with_peers(),
        ]
        for variant, scenes in cases.items()
    ]
    print_table("Variants beside OpenCV's", ["variant", *HEADER], rows)


def print_scaling() -> None:
    rows = []
    for model in MODELS:
        small, large = (make_scenes(model, 1, count, 0.6)[0] for count in (1000, 1_000_000))
        calls = {"small": small.fit, "large": large.fit}
        outliers = make_scenes(model, 1, 5000, 0.0)[0]
        calls["deadline"] = functools.partial(
            outliers.fit, sigma=0.01, deadline_ms=2, max_trials=10**9
        )
        times_ms = time_interleaved(calls, 3)
        tracemalloc.start()
        large.fit()
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([model, *times_ms.values(), peak_bytes / 1e6])
    header = ["model", "1000 rows, ms", "1 million, ms", "2 ms deadline, ms", "peak bytes a row"]
    print_table("The default call at 60 % inliers, and a deadline without inliers", header, rows)


SECTIONS: dict[str, Callable[[], None]] = {
    "grid": lambda: print_cases((200, 1200, 5000), (0.2, 0.4, 0.6, 0.9)),
    "small": lambda: print_cases((20, 50), (0.6, 0.9)),
    "real": print_real_sets,
    "others": print_other_models,
    "variants": print_variants,
    "scaling": print_scaling,
}


def main(names: Iterable[str] = SECTIONS) -> None:
    cv2.setNumThreads(1)
    for name in names:
        SECTIONS[name]()


if __name__ == "__main__":
    main(sys.argv[1:] or SECTIONS)
