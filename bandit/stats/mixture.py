"""The mixture sequential probability ratio test (Johari, Koomen, Pekelis and Walsh 2017).

The effect has a normal prior of standard deviation tau, and `mixing` is tau squared over the
variance of its estimate. The likelihood ratio is that of Student's t, so that a variance
estimated from few values cannot stop a test. With many values it is the usual normal one.
"""

import numpy as np

from bandit.stats.summary import Floats, ignore_float_errors

_NORMAL_DF = 1e15


@ignore_float_errors
def compute_mixture_p_value(statistic: Floats, df: Floats | float, mixing: Floats) -> Floats:
    """One over the likelihood ratio. Under the null it ever falls below a with chance a at most."""
    df = np.minimum(df, _NORMAL_DF)
    spread = statistic**2 / df
    log_ratio = (df + 1) * (np.log1p(spread) - np.log1p(spread / (1 + mixing))) - np.log1p(mixing)
    p_value: Floats = np.minimum(np.exp(-log_ratio / 2), 1)
    return p_value


@ignore_float_errors
def compute_mixture_critical(significance: float, df: Floats | float, mixing: Floats) -> Floats:
    """The statistic at which that p-value equals `significance`; NaN while none reaches it."""
    df = np.minimum(df, _NORMAL_DF)
    excess = np.expm1((np.log1p(mixing) - 2 * np.log(significance)) / (df + 1))
    critical: Floats = np.sqrt(df * excess * (1 + mixing) / (mixing - excess))
    return critical
