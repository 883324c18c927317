"""RANSAC beside least squares, Huber and Theil-Sen, when 35 % of the floor areas are wrong.

Usage: python robust_regression.py OUTPUT.png. It needs scikit-learn.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn import linear_model

import ransac_perception as rp

rng = np.random.default_rng(0)
area_m2 = rng.uniform(30, 200, (200, 1))
price = 3.0 * area_m2[:, 0] + rng.normal(20, 15, 200)
area_m2[:70] *= 3.28  # a wrong conversion from feet

regressors = {
    "least squares": linear_model.LinearRegression(),
    "Huber": linear_model.HuberRegressor(),
    "Theil-Sen": linear_model.TheilSenRegressor(random_state=0),
    "RANSAC": rp.RansacRegressor(),
}
axes, limits = plt.figure(figsize=(8, 5), layout="tight").add_subplot(), np.array([[0.0], [660.0]])
for name, regressor in regressors.items():
    axes.plot(limits, regressor.fit(area_m2, price).predict(limits), label=name)
is_inlier = regressors["RANSAC"].inlier_mask_
axes.scatter(area_m2[is_inlier], price[is_inlier], s=10, c="black", label="inliers")
axes.scatter(area_m2[~is_inlier], price[~is_inlier], s=16, c="gray", marker="x", label="outliers")
axes.set(xlabel="floor area (m²)", ylabel="price (thousands)", ylim=(0, 750))
axes.legend()
plt.savefig(sys.argv[1])
