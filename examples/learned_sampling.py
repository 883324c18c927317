"""Train sampling weights by NG-RANSAC's gradient (Brachmann and Rother, 2019), in NumPy.

RANSAC is not differentiable, but its expected loss is: the gradient by a row's logit is the loss
times the row's draws minus their expectation. The loss is minus the inlier fraction, so training
needs no labels. Usage: python learned_sampling.py OUTPUT.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import ransac_perception as rp

LEARNING_RATE = 0.3
OPTIONS = {"threshold": 0.02, "max_trials": 8, "local_optimisation": False}
rng = np.random.default_rng(0)


def make_problem():
    """A line with 15 % inliers, and three features of which only the first predicts them."""
    points, features = rng.uniform(-1, 1, (200, 2)), rng.normal(size=(200, 3))
    points[:30, 1] = rng.normal(0, 0.4) * points[:30, 0] + rng.normal(0, 0.005, 30)
    features[:30, 0] += 2.0
    return points, features


parameters, success_rates = np.zeros(3), []
for _ in range(200):
    points, features = make_problem()
    weights = np.exp(features @ parameters)
    weights /= weights.sum()
    results = [
        rp.estimate_line(points, weights=weights, seed=seed, **OPTIONS) for seed in range(16)
    ]
    losses = np.array([-result.inlier_fraction for result in results])
    counts = np.array([result.sample_counts for result in results])
    log_probability_gradients = counts - counts.sum(axis=1, keepdims=True) * weights
    gradient = (losses - losses.mean()) @ log_probability_gradients @ features / len(results)
    parameters -= LEARNING_RATE * gradient
    success_rates.append(np.mean([result.inliers[:30].mean() > 0.8 for result in results]))

_, (curve, scatter) = plt.subplots(1, 2, figsize=(11, 4.5), layout="tight")
curve.plot(success_rates)
curve.set(xlabel="training step", ylabel="lines found in 8 trials", ylim=(0, 1.05))
scatter.scatter(*points.T, s=3 + 2000 * weights, alpha=0.6)
scatter.set(title=f"sampling weights, parameters {parameters.round(2)}", xlabel="x", ylabel="y")
plt.savefig(sys.argv[1])
