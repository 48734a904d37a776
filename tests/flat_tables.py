"""A simulated flat table whose true risks are known."""

import numpy as np
import pandas as pd
from scipy.special import expit


def simulate_flat_table(row_count=600, seed=0):
    """Return the table and each row's true risk. `GaveNotice` is strong, and honest."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "CustomerID": [f"K{number:05}" for number in range(row_count)],
            "Contract": rng.choice(["Monthly", "Yearly"], row_count),
            "SupportCalls": rng.poisson(2, row_count),
            "MonthlyCharges": rng.uniform(20, 100, row_count).round(2),
            "GaveNotice": np.where(rng.random(row_count) < 0.1, "Yes", "No"),
        }
    )
    logit = -3.5 + 1.5 * (table["Contract"] == "Monthly") + 0.5 * table["SupportCalls"]
    risk = expit(logit + 3.5 * (table["GaveNotice"] == "Yes")).to_numpy()
    return table.assign(Churn=np.where(rng.random(row_count) < risk, "Yes", "No")), risk
