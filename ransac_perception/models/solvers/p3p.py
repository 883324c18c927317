"""P3P: the poses that fit three points and their bearings (after Persson and Nordberg, 2018).

The three distances between the points give two conics in the depths. One member of their pencil
is a pair of lines, and each line intersects the other members in two solutions.
"""

import numpy as np

from ransac_perception.estimation.model_interface import (
    load_homogeneous,
    load_point3,
    store_solution,
)
from ransac_perception.geometry.polynomials import solve_singular_pencil
from ransac_perception.geometry.small_matrices import (
    Matrix,
    Vector,
    add_vectors,
    add_weighted,
    compute_cofactors,
    cross,
    dot,
    make_orthonormal_basis,
    make_skew_matrix,
    multiply_matrices,
    normalize_vector,
    scale_vector,
    select_largest_row,
    subtract_vectors,
    transform_vector,
    transpose_matrix,
)
from ransac_perception.jit import helper
from ransac_perception.jit.simd_float64 import WIDTH, broadcast_scalar, is_any_lane_set, sqrt, where
from ransac_perception.models.solvers.pose_parameterization import make_pose_model


@helper
def solve_p3p(samples: np.ndarray, solutions: np.ndarray) -> int:
    """Store the poses for samples whose points are (x, y, X, Y, Z); return their number."""
    a = normalize_vector(load_homogeneous(samples, 0, 0))
    b = normalize_vector(load_homogeneous(samples, 0, WIDTH))
    c = normalize_vector(load_homogeneous(samples, 0, 2 * WIDTH))
    vertex = load_point3(samples, 2, 0)
    ab = subtract_vectors(load_point3(samples, 2, WIDTH), vertex)
    ac = subtract_vectors(load_point3(samples, 2, 2 * WIDTH), vertex)
    bc, normal = subtract_vectors(ab, ac), cross(ab, ac)
    cosines = dot(a, b), dot(a, c), dot(b, c)
    squared_sides = dot(ab, ab), dot(ac, ac), dot(bc, bc)
    is_triangle = dot(normal, normal) > 1e-12 * squared_sides[0] * squared_sides[1]
    first_line, second_line, conic = _compute_line_pair(cosines, squared_sides)
    world_basis = make_orthonormal_basis(ab, ac)
    solution_count = 0
    for line in (first_line, second_line):
        for depths in _solve_depths_on_line(line, conic, cosines, squared_sides):
            is_valid = is_triangle & (depths[1] > 0.0) & (depths[2] > 0.0)
            if is_any_lane_set(is_valid):
                origin = scale_vector(a, depths[0])
                first = subtract_vectors(scale_vector(b, depths[1]), origin)
                second = subtract_vectors(scale_vector(c, depths[2]), origin)
                camera_basis = transpose_matrix(make_orthonormal_basis(first, second))
                rotation = multiply_matrices(camera_basis, world_basis)
                translation = subtract_vectors(origin, transform_vector(rotation, vertex))
                store_solution(
                    solutions, solution_count, make_pose_model(rotation, translation), is_valid
                )
                solution_count += 1
    return solution_count


@helper
def _compute_line_pair(cosines: Vector, squared_sides: Vector) -> tuple[Vector, Vector, Matrix]:
    """The two lines, and a conic to intersect them with. The inputs are for pairs 12, 13 and 23."""
    c12, c13, c23 = cosines
    a, b = squared_sides[0] / squared_sides[2], squared_sides[1] / squared_sides[2]
    one, zero = broadcast_scalar(1.0), broadcast_scalar(0.0)
    first = (one, -c12, zero), (-c12, 1.0 - a, a * c23), (zero, a * c23, -a)
    second = (one, zero, -c13), (zero, -b, b * c23), (-c13, b * c23, 1.0 - b)
    a, b = solve_singular_pencil(first, second)[0]
    degenerate, conic = add_weighted(first, a, second, b), add_weighted(first, b, second, -a)
    # Minus the adjugate is p p' for the lines' intersection p; adding [p]x gives their product.
    adjugate = compute_cofactors(degenerate)
    point = select_largest_row(adjugate)
    squared_scale = -(adjugate[0][0] + adjugate[1][1] + adjugate[2][2]) / dot(point, point)
    lines = add_weighted(degenerate, 1.0, make_skew_matrix(point), sqrt(squared_scale))
    return select_largest_row(lines), select_largest_row(transpose_matrix(lines)), conic


@helper
def _solve_depths_on_line(
    line: Vector, conic: Matrix, cosines: Vector, squared_sides: Vector
) -> tuple[Vector, Vector]:
    """The two solutions: NaN if they are complex, of mixed signs if a point is behind."""
    u = where(abs(line[0]) > abs(line[2]), (-line[1], line[0], 0.0), (0.0, -line[2], line[1]))
    v = cross(line, u)
    a, b = dot(u, transform_vector(conic, u)), dot(u, transform_vector(conic, v))
    c = dot(v, transform_vector(conic, v))
    q = -b - where(b < 0.0, -1.0, 1.0) * sqrt(b * b - a * c)
    first = add_vectors(scale_vector(u, q), scale_vector(v, a))
    second = add_vectors(scale_vector(u, c), scale_vector(v, q))
    return _scale_depths(first, cosines, squared_sides), _scale_depths(
        second, cosines, squared_sides
    )


@helper
def _scale_depths(depths: Vector, cosines: Vector, squared_sides: Vector) -> Vector:
    """`depths` scaled to the triangle's size, with a positive first entry."""
    x, y, z = depths
    size = x * x + y * y + z * z - cosines[0] * x * y - cosines[1] * x * z - cosines[2] * y * z
    scale = sqrt(0.5 * (squared_sides[0] + squared_sides[1] + squared_sides[2]) / size)
    return scale_vector(depths, where(x < 0.0, -scale, scale))
