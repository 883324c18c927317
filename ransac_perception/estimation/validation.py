"""Validation of the keywords of the `estimate_*` functions. Each error names its argument."""

import functools
import inspect
import math
import numbers
import operator
from typing import Any, Literal

import numpy as np

from ransac_perception.errors import InputError, InputTypeError
from ransac_perception.estimation.point_set import EstimatorCall
from ransac_perception.estimation.ransac_state import LOSSES, SCORES
from ransac_perception.estimation.termination import UNBOUNDED_TRIALS, compute_trial_count
from ransac_perception.parameters.declarations import format_unknown_name
from ransac_perception.validation import validate_finite, validate_float_array

Score = Literal["msac", "count", "lmeds", "mlesac", "magsac"]
Loss = Literal["tukey", "cauchy", "huber"]

DEFAULT_KEYWORDS: dict[str, Any] = {
    "sigma": None,
    "threshold": None,
    "confidence": 0.99,
    "max_trials": 10_000,
    "deadline_ms": None,
    "score": "msac",
    "loss": "tukey",
    "local_optimisation": True,
    "quality": None,
    "weights": None,
    "seed": 0,
}
_NO_RANKING = np.empty(0, np.int64)
_NO_WEIGHTS = np.empty(0)
_BOOL = np.dtype(np.bool_)
_INT32 = np.dtype(np.int32)
_MAX_TRIALS = int(UNBOUNDED_TRIALS)


def validate_prior(prior: Any, **shapes: tuple[int, ...]) -> tuple[float, ...]:
    """The entries of a prior, given as an earlier result's model or as a tuple of its fields."""
    if all(hasattr(prior, name) for name in shapes):
        prior = [getattr(prior, name) for name in shapes]
    if not isinstance(prior, tuple | list) or len(prior) != len(shapes):
        raise InputTypeError(f"prior must be a model, or the tuple ({', '.join(shapes)})")
    entries: tuple[float, ...] = ()
    for (name, shape), field in zip(shapes.items(), prior, strict=True):
        entries += validate_finite(f"prior's {name}", field, shape)
    return entries


def validate_number(name: str, value: Any, low: float, high: float) -> float:
    """A real number strictly between `low` and `high`."""
    if type(value) is not float:
        if isinstance(value, bool) or not isinstance(value, int | numbers.Real):
            raise InputTypeError(f"{name} must be a number, not {value!r}")
        value = float(value)
    if not low < value < high:
        raise InputError(f"{name} must be above {low:g} and below {high:g}, not {value!r}")
    return value


def validate_integer(name: str, value: Any, minimum: int) -> int:
    """An integer of at least `minimum`. A float with an integer value is accepted."""
    if type(value) is not int:
        if validate_number(name, value, -math.inf, math.inf) != int(value):
            raise InputError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if value < minimum:
        raise InputError(f"{name} must be at least {minimum}, not {value!r}")
    return value


def _validate_choice(name: str, value: Any, choices: tuple[str, ...]) -> int:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return choices.index(value)


def _validate_timeout_s(deadline_ms: Any) -> float:
    if deadline_ms in (0, math.inf):
        return float(deadline_ms)
    return 1e-3 * validate_number("deadline_ms", deadline_ms, 0.0, math.inf)


def validate_column(name: str, value: Any, row_count: int) -> np.ndarray:
    """`value` as a float64 array with one entry for each row."""
    values = validate_float_array(name, value)
    if values.shape != (row_count,):
        raise InputError(f"{name} must have shape ({row_count},), not {values.shape}")
    return values


def _validate_weights(weights: Any, row_count: int) -> np.ndarray:
    values = validate_column("weights", weights, row_count)
    if row_count and not (values.min() >= 0.0 and 0.0 < values.max() < math.inf):
        raise InputError("weights must be finite and at least 0, and not all 0")
    return values / values.max(initial=0.0)


def _validate_scalars(
    sigma: Any,
    threshold: Any,
    confidence: Any,
    max_trials: Any,
    score: Any,
    loss: Any,
    local_optimisation: Any,
) -> tuple[float, float, float, int, int, int, bool]:
    """The leading fields of an `EstimatorCall`."""
    if sigma is not None and threshold is not None:
        raise InputError("give sigma or threshold, not both")
    return (
        0.0 if sigma is None else validate_number("sigma", sigma, 0.0, math.inf),
        0.0 if threshold is None else validate_number("threshold", threshold, 0.0, math.inf),
        validate_number("confidence", confidence, 0.0, 1.0),
        min(validate_integer("max_trials", max_trials, 1), _MAX_TRIALS),
        _validate_choice("score", score, SCORES),
        _validate_choice("loss", loss, LOSSES),
        bool(local_optimisation),
    )


# Validation would otherwise be a tenth of a call on 20 rows.
_validate_scalars_cached = functools.lru_cache(maxsize=32, typed=True)(_validate_scalars)
_get_scalars = operator.itemgetter(*inspect.signature(_validate_scalars).parameters)


def validate_options(row_count: int, keywords: dict[str, Any]) -> EstimatorCall:
    """The call for `keywords`, which has every key of `DEFAULT_KEYWORDS` and may have others.

    Each `estimate_*` function passes its `locals()`.
    """
    try:
        options = _validate_scalars_cached(*_get_scalars(keywords))
    except TypeError:  # also from hashing, so repeat without the cache to name the argument
        options = _validate_scalars(*_get_scalars(keywords))
    quality, weights, deadline_ms = (
        keywords["quality"],
        keywords["weights"],
        keywords["deadline_ms"],
    )
    ranking = (
        _NO_RANKING
        if quality is None
        else np.argsort(-validate_column("quality", quality, row_count))
    )
    fields = (
        *options,
        math.inf if deadline_ms is None else _validate_timeout_s(deadline_ms),
        validate_integer("seed", keywords["seed"], 0) % (2**63 - 1),
        ranking,
        _NO_WEIGHTS if weights is None else _validate_weights(weights, row_count),
        np.empty(row_count, _BOOL),
        np.empty(row_count, _INT32),
    )
    return EstimatorCall._make(fields)


def validate_keywords(row_count: int, /, **keywords: Any) -> EstimatorCall:
    """The call for a custom model, whose `keywords` may be any subset of the shared ones."""
    for name in keywords.keys() - DEFAULT_KEYWORDS.keys():
        raise InputTypeError(format_unknown_name("keyword", name, list(DEFAULT_KEYWORDS)))
    return validate_options(row_count, DEFAULT_KEYWORDS | keywords)


def required_trials(inlier_fraction: float, sample_size: int, confidence: float = 0.99) -> int:
    """The trials that contain an all-inlier sample with probability `confidence`."""
    if inlier_fraction not in (0, 1):
        validate_number("inlier_fraction", inlier_fraction, 0.0, 1.0)
    probability = float(inlier_fraction) ** validate_integer("sample_size", sample_size, 1)
    confidence = validate_number("confidence", confidence, 0.0, 1.0)
    return int(compute_trial_count(probability, confidence))
