"""The table of a scan: each outcome's score, its test, and the false-discovery rate over all of them."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import false_discovery_control

from mvdask.evaluation import disclosure
from mvdask.evaluation.findings import COVARIATES, covariate_gain
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.metrics import CHANCE, title_of
from mvdask.evaluation.result import Evaluation
from mvdask.evaluation.scan.saving import Failure
from mvdask.evaluation.wording import interval, number
from mvdask.models.encoding import label

SMALLEST_P = 1e-12  # The t quantile loses its digits soon after.
WITHHELD = "It could not be fitted. The scan's own table gives the reason."
_COLUMNS = ["kind", "model", "subjects", "positive", "cases", "metric", "score", "low", "high"]
_OPTIONAL = ["gain", "gain_low", "gain_high", "p_permutation"]


def scan_table(results: Mapping[str, Evaluation | Failure]) -> pd.DataFrame:
    """See `Scan.table`."""
    rows = [_row(result) for result in results.values()]
    table = pd.DataFrame(rows, pd.Index(list(results), name="outcome"))
    table = table.reindex(columns=[*_COLUMNS, *(name for name in _OPTIONAL if name in table), "p", "q", "reason"])
    tested = table["p"].notna()
    if tested.any():
        table.loc[tested, "q"] = false_discovery_control(table.loc[tested, "p"])
    return table.astype({"cases": "Int64"})


def _row(result: Evaluation | Failure) -> dict[str, object]:
    if isinstance(result, Failure):
        return {"subjects": result.subjects, "reason": result.reason}
    subjects = np.count_nonzero(result.tested)
    row = {"kind": result.kind, "model": result.record["model"], "subjects": subjects, "metric": result.scorer.primary}
    row |= dict(zip(["score", "low", "high"], result.estimate().interval()))
    if result.kind == "binary":
        row["positive"] = label(result.labels[result.scorer.positive])  # A flag with gaps is read as floats.
    if result.cases is not None:
        row["cases"] = np.count_nonzero(result.cases[result.tested])
    row |= dict(zip(["gain", "gain_low", "gain_high"], covariate_gain(result) or ()))
    if "null" in result.dataset:
        row["p_permutation"] = result.p_value
    return row | {"p": p_value(result)}


def p_value(result: Evaluation) -> float:
    """The level at which the score's interval just clears chance, and its gain's just clears the covariates."""
    estimate = result.estimate()
    chance = CHANCE[result.scorer.primary]
    p = _level_that_clears(lambda tests: estimate.interval(tests).low - chance)
    if COVARIATES in result.models:
        covariates = result.estimate(COVARIATES)
        p = max(p, _level_that_clears(lambda tests: estimate.minus(covariates, tests).low))
    return p


def _level_that_clears(lower_end: Callable[..., float]) -> float:
    """The p at which an interval's lower end is zero. The interval for ALPHA / p tests has the level p."""

    def at(log_p: float) -> float:
        return lower_end(ALPHA / np.exp(log_p))

    if not at(0) > 0:
        return 1.0
    if at(np.log(SMALLEST_P)) > 0:
        return SMALLEST_P
    return float(np.exp(brentq(at, np.log(SMALLEST_P), 0)))


def shareable(table: pd.DataFrame, results: Mapping[str, Evaluation | Failure]) -> pd.DataFrame:
    """The table without counts of one to four, and without reasons that may name a subject."""
    private = [isinstance(result, Failure) and not result.is_public for result in results.values()]
    subjects = table["subjects"]
    cases = table["cases"].astype(float)
    return table.assign(
        subjects=disclosure.masked(subjects.astype(float), subjects.max()).astype("Int64"),
        cases=table["cases"].mask(disclosure.is_small(cases) | disclosure.is_small(subjects - cases)),
        reason=table["reason"].astype(object).mask(np.array(private), WITHHELD),
    )


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The outcomes that were fitted, as text, with the strongest evidence first."""
    everyone = table["subjects"].max()
    table = table[table["reason"].isna()].sort_values("p", kind="stable")
    text = pd.DataFrame({"Subjects": table["subjects"].map(lambda count: disclosure.part_of(count, everyone))})
    if table["cases"].notna().any():
        text["Cases"] = [_cases_text(row.cases, row.subjects, row.positive) for row in table.itertuples()]
    text["Metric"] = table["metric"].map(title_of)
    text["Score"] = table["score"].map(number)
    text["95% interval"] = list(map(interval, table["low"], table["high"]))
    if "gain" in table:
        text["Gain"] = [number(gain, "+") for gain in table["gain"]]
    for name in ("p", "q"):
        text[name] = table[name].map("{:.2g}".format)
    return text.rename_axis("Outcome")


def _cases_text(cases: int, subjects: int, positive: str) -> str:
    if pd.isna(cases):
        return ""
    return f"{disclosure.part_of(cases, subjects)} ({'events' if pd.isna(positive) else positive})"
