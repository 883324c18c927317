"""The factors of the estimator, one a file: a residual, its Jacobian and a noise model."""
