"""Empirical Bayes for variances: with few samples, each test borrows from the others.

The prior is Smyth's (2004). Its robust form, which lets an outlier keep its own variance, is Phipson et al.'s (2016).
"""

import numpy as np
from scipy import integrate, optimize, special, stats

TAILS = 0.05, 0.1
"""The shares of the smallest and of the largest variances that the robust form pulls in."""
AS_GOOD_AS_INFINITE = 1e7


def _plain_prior(variances: np.ndarray, df: np.ndarray) -> tuple[float, float]:
    """The scale and the degrees of freedom that match the mean and the spread of the variances' logarithms."""
    logs = np.log(variances) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, df / 2).mean()
    if excess <= 2 / AS_GOOD_AS_INFINITE:
        return variances.mean(), np.inf
    half = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-6, AS_GOOD_AS_INFINITE)
    return np.exp(logs.mean() + special.digamma(half) - np.log(half)), 2 * half


def _clipped_moments(df: float, prior_df: float) -> tuple[float, float]:
    """The mean and the variance of the logarithm of an F variable whose tails are pulled in."""
    low, high = TAILS
    shares = np.linspace(low, 1 - high, 513)
    logs = np.log(stats.f.ppf(shares, df, min(prior_df, AS_GOOD_AS_INFINITE)))

    def expected(values: np.ndarray) -> float:
        return low * values[0] + integrate.simpson(values, x=shares) + high * values[-1]

    return (mean := expected(logs)), expected((logs - mean) ** 2)


def _robust_prior(variances: np.ndarray, df: float, plain: tuple[float, float]) -> tuple[float, np.ndarray | float]:
    logs, n = np.log(variances), len(variances)
    clipped = logs.clip(*np.quantile(logs, [TAILS[0], 1 - TAILS[1]]))

    def too_narrow(prior_df: float) -> float:
        return clipped.var(ddof=1) - _clipped_moments(df, prior_df)[1]

    if too_narrow(np.inf) <= 0:
        prior_df = np.inf
    elif np.isinf(plain[1]):
        return plain
    else:
        prior_df = plain[1] if too_narrow(plain[1]) >= 0 else optimize.brentq(too_narrow, plain[1], AS_GOOD_AS_INFINITE)
    scale = np.exp(clipped.mean() - _clipped_moments(df, prior_df)[0])
    ratios = variances / scale
    log_tail = stats.f.logsf(ratios, df, min(prior_df, AS_GOOD_AS_INFINITE))
    ordinary = np.minimum(1, np.exp(log_tail) / ((n - stats.rankdata(ratios) + 0.5) / n))
    if (ordinary == 1).all():
        return scale, prior_df
    order = np.argsort(log_tail)
    if np.isinf(prior_df):
        ranked = np.where(ordinary < 1, ordinary * n * df, np.inf)[order]
    else:
        outlier_df = prior_df * np.log(0.5) / log_tail.min()  # under which the largest variance would be a median
        outlier_df *= np.log(0.5) / stats.f.logsf(ratios.max(), df, outlier_df) if outlier_df else 0
        ranked = (ordinary * prior_df + (1 - ordinary) * outlier_df)[order]
        means = ranked.cumsum() / np.arange(1, n + 1)
        ranked[: means.argmin() + 1] = means.min()
    return scale, np.maximum.accumulate(ranked)[np.argsort(order)]


def moderated(variances: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each variance, drawn towards the others, and the degrees of freedom that it then has."""
    floor = 1e-5 * (np.median(variances) or 1e-6)
    if len(variances := np.maximum(variances, floor)) < 2:
        return variances, df
    scale, prior_df = prior = _plain_prior(variances, df)
    if len(variances) >= 1 / TAILS[1] and len(set(df)) == 1:
        scale, prior_df = _robust_prior(variances, df[0], prior)  # type: ignore[assignment]
    weight = df / (df + prior_df)
    return weight * variances + (1 - weight) * scale, np.minimum(df + prior_df, df.sum())
