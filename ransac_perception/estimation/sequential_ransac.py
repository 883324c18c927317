"""Sequential RANSAC: fit a model, remove its inliers, and repeat."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ransac_perception.errors import InputTypeError
from ransac_perception.estimation.result import Estimate, ModelType
from ransac_perception.estimation.validation import validate_integer
from ransac_perception.jit import get_monotonic_time

_MAX_SKIPPED_MODELS = 8  # supported but undetermined, such as one scan line


def estimate_many(
    estimate: Callable[..., Estimate[ModelType]],
    *data: Any,
    min_inliers: int = 1,
    max_models: int | None = None,
    **options: Any,
) -> list[Estimate[ModelType]]:
    """The `ok` results of `estimate` on the remaining rows, until one has no or too little support.

    `data` and `options` are the arguments of `estimate`. The inliers of a result that is supported
    but not `ok` are removed too. Masks refer to all rows, and `deadline_ms` covers all fits.
    """
    if not callable(estimate):
        raise InputTypeError(
            f"estimate must be a function such as estimate_plane, not {estimate!r}"
        )
    min_inliers = validate_integer("min_inliers", min_inliers, 1)
    model_limit = math.inf if max_models is None else validate_integer("max_models", max_models, 1)
    start, result = get_monotonic_time(), estimate(*data, **options)
    row_count, results, skipped_count = len(result.inliers), list[Estimate[ModelType]](), 0
    remaining, arguments, keywords = np.arange(row_count), data, options
    while _is_supported(result, min_inliers) and skipped_count < _MAX_SKIPPED_MODELS:
        if result.ok:
            results.append(_expand_to_all_rows(result, remaining, row_count))
        skipped_count = 0 if result.ok else skipped_count + 1
        if len(results) >= model_limit:
            break
        remaining = remaining[~_find_explained_rows(estimate, arguments, keywords, result)]
        keywords = options | {"prior": None}
        for name in ("quality", "weights"):
            if options.get(name) is not None:
                keywords[name] = np.asanyarray(options[name])[remaining]
        if options.get("deadline_ms") is not None:
            keywords["deadline_ms"] -= 1e3 * (get_monotonic_time() - start)
            if keywords["deadline_ms"] <= 0.0:
                break
        has_weight = keywords.get("weights") is None or keywords["weights"].any()
        if len(remaining) < min_inliers or not has_weight:
            break
        # The rows come first, in one or two arrays; a calibration or a function may follow.
        rows = (array if callable(array) else np.asanyarray(array)[remaining] for array in data[:2])
        arguments = (*rows, *data[2:])
        result = estimate(*arguments, **keywords)
    return results


def _is_supported(result: Estimate[Any], min_inliers: int) -> bool:
    is_rejected = result.model is None or result.verdict in ("no_support", "too_few_points")
    return not is_rejected and int(np.count_nonzero(result.inliers)) >= min_inliers


def _expand_to_all_rows(
    result: Estimate[ModelType], indices: np.ndarray, row_count: int
) -> Estimate[ModelType]:
    inliers, sample_counts = np.zeros(row_count, bool), np.zeros(row_count, np.int32)
    inliers[indices], sample_counts[indices] = result.inliers, result.sample_counts
    return dataclasses.replace(
        result, inliers=inliers, inlier_fraction=float(inliers.mean()), sample_counts=sample_counts
    )


def _find_explained_rows(
    estimate: Callable[..., Estimate[Any]],
    arguments: Any,
    keywords: dict[str, Any],
    result: Estimate[Any],
) -> np.ndarray:
    """The inliers, and without a given threshold the noise's tail, which would be a model again."""
    if keywords.get("threshold") is not None:
        return result.inliers
    overrides = {
        "sigma": None,
        "threshold": 2.0 * result.threshold,
        "quality": None,
        "weights": None,
    }
    overrides |= {"deadline_ms": 0, "prior": result.model}
    return result.inliers | estimate(*arguments, **keywords | overrides).inliers
