"""The coefficients of the two linear models, as bench/fit_choose_k.py prints them."""

CRITERION_WEIGHTS = {
    "log_elbow": 2.72,
    "linear_elbow": -2.09,
    "later_slope": -1.92,
    "variance_ratio": -0.40,
    "bic": 0.61,
    "confirmed_icl": 0.47,
    "likelihood_gain": 0.80,
    "entropy": -1.54,
    "wemmert_gancarski": 0.67,
    "smallest_cluster": 1.25,
    "balance": 0.69,
    "separation_drop": 1.85,
    "missing_modes": -3.28,
    "elongation": -0.89,
    "heterogeneity": -0.82,
}
STRUCTURE_WEIGHTS = {
    "null_models": 1.38,
    "density_dips": 0.72,
    "isolation": 4.47,
    "log_elbow": 2.59,
}
STRUCTURE_THRESHOLD = 7.52
