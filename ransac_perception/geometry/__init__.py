"""Small linear algebra, polynomials, rigid motions and cameras."""
