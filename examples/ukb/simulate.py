"""Write a simulated UK Biobank export into the current folder. No value is any real person's.

    python simulate.py [PARTICIPANTS]

Small hippocampi and a low fluid intelligence score raise the hazard of dementia. Diffusion and blood carry no signal.
"""

import sys

import numpy as np
import pandas as pd

N = int(sys.argv[1]) if sys.argv[1:] else 2000
CLOSING = pd.Timestamp("2024-12-31")
rng = np.random.default_rng(0)


def after(start, years):
    return start + pd.to_timedelta(np.round(365.25 * years), "D")


def noise(fields, instance, mean, sd):
    return {f"p{field}_i{instance}": rng.normal(mean, sd, N) for field in fields}


eids = rng.choice(np.arange(9_000_000, 10_000_000), N, replace=False)
# The first fifth are pairs of siblings, who share some of their atrophy.
siblings = np.arange(N // 10 * 2).reshape(-1, 2)
atrophy = rng.normal(size=N)
atrophy[siblings[:, 1]] = 0.6 * atrophy[siblings[:, 0]] + 0.8 * atrophy[siblings[:, 1]]
reserve = rng.normal(size=N)

recruited = after(pd.Timestamp("2006-03-13"), rng.uniform(0, 4.5, N))
imaged = after(pd.Timestamp("2014-05-01"), rng.uniform(0, 5, N))
age = rng.uniform(55, 80, N)
born = after(imaged, -age)

# Dementia is far commoner here than in the real cohort, so that a small sample has enough cases.
hazard = 0.016 * np.exp(0.09 * (age - 68) + 0.8 * atrophy - 0.5 * reserve)
diagnosed = after(imaged, np.minimum(rng.exponential(1 / hazard) - 1, 50))  # Some were ill when they were imaged.
died = after(imaged, np.minimum(0.1 + rng.exponential(60 * np.exp(-0.08 * (age - 68))), 50))
lost = after(imaged, rng.uniform(0.1, 6, N)).where(rng.random(N) < 0.01)
diagnosed = diagnosed.where((diagnosed <= CLOSING) & (diagnosed <= died) & ~(diagnosed > lost))
has_hospital_record = rng.random(N) < 0.8

table = pd.DataFrame(
    {
        "eid": eids,
        "p31": rng.choice(["Female", "Male"], N),
        "p34": born.year,
        "p52": born.month_name(),
        "p53_i0": recruited,
        "p53_i2": imaged,
        "p54_i2": rng.choice(["Cheadle (imaging)", "Newcastle (imaging)", "Reading (imaging)"], N),
        "p21003_i2": age.astype(int),
        "p191": lost,
        "p40000_i0": died.where(died <= CLOSING),
        "p42018": diagnosed.where(has_hospital_record),
        "p131036": diagnosed.where(~has_hospital_record | (rng.random(N) < 0.5)),
        "p20016_i2": np.clip(np.round(6.5 + 1.8 * reserve + rng.normal(0, 0.8, N)), 0, 13),
        "p20023_i2": np.round(rng.normal(590, 90, N)),
        **noise(range(25011, 25025), 2, 3900, 250),
        **noise(range(25056, 25104), 2, 0.55, 0.04),
        **noise(range(30600, 30900, 10), 0, 20, 3),
    }
)
for hippocampus in ("p25019_i2", "p25020_i2"):
    table[hippocampus] -= 380 * atrophy
# This date stands for a diagnosis whose date is not known.
table.loc[rng.choice(N, 6, replace=False), "p42018"] = pd.Timestamp("1900-01-01")
table.loc[rng.random(N) < 0.08, [f"p{field}_i2" for field in range(25056, 25104)]] = np.nan
table.to_csv("ukb.csv", index=False, float_format="%.7g")

relatives = {"ID1": eids[siblings[:, 0]], "ID2": eids[siblings[:, 1]], "HetHet": 0.07, "IBS0": 0.004, "Kinship": 0.25}
pd.DataFrame(relatives).to_csv("ukb_rel.dat", sep=" ", index=False)
pd.Series(rng.choice(eids, 12, replace=False)).to_csv("withdrawals.csv", header=False, index=False)
