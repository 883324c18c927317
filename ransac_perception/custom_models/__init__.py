"""The one import for compiled custom models. See docs/adding-a-model.md."""

from ransac_perception.estimation.model_interface import (
    ModelDimensions,
    load_homogeneous,
    load_point3,
    store_solution,
)
from ransac_perception.estimation.normalization import (
    denormalize_position,
    prepare_matches,
    prepare_point_set,
)
from ransac_perception.estimation.ransac_state import RANSAC_DTYPE
from ransac_perception.estimation.result import make_estimate, summarize_estimate
from ransac_perception.estimation.robust_fit import fit_and_classify
from ransac_perception.estimation.validation import validate_keywords
from ransac_perception.geometry.small_matrices import (
    add_vectors,
    compute_cofactors,
    cross,
    dot,
    normalize_vector,
    scale_vector,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper, inline, kernel
from ransac_perception.jit.simd_float64 import WIDTH, load_lanes, sqrt, where
from ransac_perception.jit.stack_arrays import allocate_record
from ransac_perception.validation import validate_rows

__all__ = [
    "RANSAC_DTYPE",
    "WIDTH",
    "ModelDimensions",
    "add_vectors",
    "allocate_record",
    "compute_cofactors",
    "cross",
    "denormalize_position",
    "dot",
    "fit_and_classify",
    "helper",
    "inline",
    "kernel",
    "load_homogeneous",
    "load_lanes",
    "load_point3",
    "make_estimate",
    "normalize_vector",
    "prepare_matches",
    "prepare_point_set",
    "scale_vector",
    "sqrt",
    "store_solution",
    "subtract_vectors",
    "summarize_estimate",
    "transform_vector",
    "transpose_matrix",
    "validate_keywords",
    "validate_rows",
    "where",
]
