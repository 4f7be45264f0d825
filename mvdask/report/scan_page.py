"""What the report of a scan says."""

import pandas as pd

from mvdask.errors import counted
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.intervals import ALPHA
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.scan.result import Scan, scan_findings
from mvdask.evaluation.scan.table import readable
from mvdask.evaluation.wording import listed
from mvdask.report import tables
from mvdask.report.blocks import Picture, Section, Table
from mvdask.report.cautions import SUSPICIOUS
from mvdask.report.contents import Contents
from mvdask.report.scan_figures import plot_scan_scores, plot_scan_views, ranked

_DOTS = f"A dot marks a view with p under {ALPHA}, for an outcome with q under {ALPHA}."


def scan_contents(scan: Scan) -> Contents:
    fitted = ranked(scan)
    first = next(iter(scan.values()))
    sections = [_views(scan), _scores(scan, fitted), *_not_fitted(scan)]
    return Contents(
        title=f"Predicting {counted(len(scan.table()), 'outcome')}",
        version=first.record["versions"]["mvdask"],
        cards=[],
        findings=scan_findings(scan),
        sections=sections,
        cautions=_cautions(scan),
        methods=_methods(scan, fitted),
        settings=_settings(scan),
    )


def _views(scan: Scan) -> Section:
    caption = "Whether a view carries signal beyond any covariates and confounds, adjusted for the outcome's views."
    section = Section("views", "Views")
    section.blocks.append(Picture.draw("signal", "Outcomes by views", f"{caption} {_DOTS}", plot_scan_views, scan))
    if any("selected" in result.details[MODEL] for result in scan.values()):
        caption = f"The share of the outer fits that used each view. {_DOTS}"
        section.blocks.append(Picture.draw("selected", "Views selected", caption, plot_scan_views, scan, "selected"))
    return section


def _scores(scan: Scan, fitted: pd.DataFrame) -> Section:
    section = Section("scores", "Scores")
    caption = f"95% intervals, each for one outcome alone. Blue: q under {ALPHA}. The dashed line is chance."
    for metric in fitted["metric"].unique():
        title = f"{title_of(metric)} of each outcome"
        section.blocks.append(Picture.draw(metric.replace("_", "-"), title, caption, plot_scan_scores, scan, metric))
    caption = "q is the least false-discovery rate at which an outcome is a finding."
    if "gain" in fitted:
        caption += " Gain is what the views add to the score of the covariates."
    text = readable(scan.table())
    section.blocks.append(Table("outcomes", "All outcomes", caption, text, scan.table(hide_small=True)))
    return section


def _not_fitted(scan: Scan) -> list[Section]:
    reasons = scan.table(hide_small=True)[["reason"]].dropna()
    if reasons.empty:
        return []
    text = reasons.set_axis(["Reason"], axis=1).rename_axis("Outcome")
    table = Table("not-fitted", "Outcomes that could not be fitted", "They do not count towards q.", text, reasons)
    return [Section("not-fitted", "Not fitted", [table])]


def _cautions(scan: Scan) -> list[str]:
    found = []
    perfect = [name for name, result in scan.items() if result.score() >= SUSPICIOUS]
    if perfect:
        found.append(f"The prediction of {listed(perfect)} is almost perfect. Check that no feature defines it.")
    return [
        *found,
        "The best scores of many were partly lucky, and their intervals do not allow for that choice.",
        "Each outcome has its own subjects, and scores in different metrics cannot be compared.",
        "A view's p is adjusted for the other views, and not for the other outcomes. Read it where q is small.",
        "An outcome that is not a finding may still be predictable, with more subjects.",
    ]


def _methods(scan: Scan, fitted: pd.DataFrame) -> str:
    records = [result.record for result in scan.values()]
    models = [f"{model} for {count:,}" for model, count in fitted["model"].value_counts().items()]
    designs = dict.fromkeys(record["design"] for record in records)
    sentences = [
        f"We predicted {counted(len(scan), 'outcome')}, each in the subjects who had it: {listed(models)}.",
        f"Each was tested by {listed(designs)}, with all tuning inside the training sets.",
    ]
    for role in ("covariates", "confounds"):
        names = dict.fromkeys(name for record in records for name in record[role])
        if names:
            sentences.append(f"The {role} were {listed(names, len(names))}, less the outcome itself.")
    kinds = {result.kind for result in scan.values()}
    if "multiclass" in kinds:
        sentences.append("An outcome of several classes was scored by the mean AUC of each class against the rest.")
    if "survival" in kinds:
        sentences.append("A time to an event was fitted by Cox regression, and scored by Harrell's C within folds.")
    if any((record.get("follow_up") or {}).get("deaths_censored") is not None for record in records):
        sentences.append("Death before the event was treated as censoring, not as a competing risk.")
    if any(result.weights is not None for result in scan.values()):
        sentences.append("Sample weights were used in fitting, tuning and every score.")
    gain = ", and the paired interval of its gain over the covariates excludes zero" if "gain" in fitted else ""
    sentences += [
        f"An outcome's p-value is the least two-sided level at which its score's interval lies above chance{gain}.",
        "The false-discovery rate over outcomes was controlled by the method of Benjamini and Hochberg (1995).",
        "Each view was tested by a permuted score statistic, adjusted for all views and branches of that outcome.",
        f"The software was mvdask {records[0]['versions']['mvdask']}.",
    ]
    return " ".join(sentences)


def _settings(scan: Scan) -> Table:
    """Each setting, with all the values that it has among the outcomes."""
    each = pd.concat(tables.settings(result).text for result in scan.values())
    table = each.groupby(level=0, sort=False).agg(lambda values: "; ".join(values.unique()))
    return Table("settings", "Settings and versions", "", table, table)
