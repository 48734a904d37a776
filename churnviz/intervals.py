"""Normal-approximation 95% confidence intervals."""

import math
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def compute_wilson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    """Return the bounds for the proportion `rate`. `sample_size` may be an effective size."""
    shrinkage = 1 + Z**2 / sample_size
    centre = (rate + Z**2 / (2 * sample_size)) / shrinkage
    margin = Z * math.sqrt(rate * (1 - rate) / sample_size + (Z / (2 * sample_size)) ** 2)
    low, high = centre - margin / shrinkage, centre + margin / shrinkage
    return min(max(low, 0.0), rate), max(min(high, 1.0), rate)
