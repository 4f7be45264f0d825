"""Which figures and tables an evaluation gets, in which order, and what their captions say."""

from collections.abc import Iterator

from mvdask.cohort.hierarchy import ROOT, Hierarchy
from mvdask.evaluation import Evaluation
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import listed
from mvdask.report import brain, cascade, score_figures, tables, view_figures
from mvdask.report.blocks import Picture, Section, Table

MOST_BRANCHES = 8
MOST_MAPS = 6
Blocks = Iterator[Picture | Table]
_BOXES = "Boxes span the quartiles over outer fits, and whiskers the range."
_USED = f"{_BOXES} At right: the share of fits in which it is not zero."
draw = Picture.draw


def sections(result: Evaluation) -> list[Section]:
    parts = {
        "views": ("Views", _views),
        "cascade": ("Cascade", _cascade),
        "importance": ("Importance", _importance),
        "collect": ("What to collect", _ablation),
        "performance": ("Performance", _performance),
        "comparisons": ("Comparisons", _comparisons),
        "subgroups": ("Subgroups", _subgroups),
        "maps": ("Brain maps", _maps),
    }
    built = [Section(name, title, list(blocks(result))) for name, (title, blocks) in parts.items()]
    return [section for section in built if section.blocks]


def _views(result: Evaluation) -> Blocks:
    yield from tables.trees(result)


def _cascade(result: Evaluation) -> Blocks:
    if (levels := cascade.levels_of(result)) is None:
        return
    caption = "Fitted on all training subjects, with the modalities that each level fuses at left."
    if "level" in result.details[MODEL]:
        first = (level := result.details[MODEL]["level"])[levels["split_off"].iloc[0]] == level.min(axis=1)
        caption += f" The same class left first in {first.mean():.0%} of the outer fits."
    yield draw("cascade", "The cascade", caption, cascade.plot_cascade, result)
    for number, (label, rest) in enumerate(zip(levels["split_off"], levels["rest"]), 1):
        title = f"Level {number}: {label} against {listed(rest)}"
        caption = "Outer-fold AUC among the subjects of these classes, with 95% intervals."
        yield draw(f"cascade-level-{number}", title, caption, cascade.plot_cascade_level, result, number)


def _importance(result: Evaluation) -> Blocks:
    own = result.details[MODEL]
    if "mrm" in own:
        caption = (
            "How far the prediction moves when one view's output goes from 0 to 1 while the others stay at the mean "
            "outcome. Bars are medians over outer fits, and lines the quartiles. At right: subjects who have the view."
        )
        yield draw("mrm", "Minority report measure", caption, view_figures.plot_mrm, result)
    if "weight" in own:
        branches = [b for b in Hierarchy(result.tables["views"].index).children if b != ROOT]
        used = own["selected"][branches].astype(float).mean().nlargest(MOST_BRANCHES).index
        for number, branch in enumerate([ROOT, *(b for b in own["weight"] if b in used)], 1):
            title = "Weights at the top level" if branch == ROOT else f"Weights within {branch}"
            caption = _USED + " Compare across branches by MRM, never by weight." * (branch == ROOT and bool(branches))
            if branch == ROOT and len(branches) > MOST_BRANCHES:
                caption += f" The {MOST_BRANCHES} branches selected most often follow."
            yield draw(f"weights-{number}", title, caption, view_figures.plot_weights, result, branch)
    yield from _elastic_net(result, MODEL, "")


def _elastic_net(result: Evaluation, model: str, suffix: str) -> Blocks:
    if "nonzero" not in (details := result.details[model]):
        return
    name = "the elastic net" if model == MODEL else f"“{model}”"
    caption = f"{_BOXES} At right: the median share of the view's features."
    if "setting" in details:
        caption += f" The median mixing value was {details['setting']['l1_ratio'].median():.2g}, where 1 is the lasso."
    yield draw(f"nonzero{suffix}", f"Features kept by {name}", caption, view_figures.plot_nonzero, result, model)
    yield draw(
        f"norms{suffix}", f"Coefficient norms in {name}", _USED, view_figures.plot_coefficient_norms, result, model
    )


def _ablation(result: Evaluation) -> Blocks:
    if "without" not in result.tables or len(result.tables["views"]) < 2:
        return
    metric = title_of(result.scorer.primary)
    caption = (
        "The model is refitted without each branch or view, so others can stand in for it. Lines are paired 95% "
        "intervals."
    )
    yield draw("ablation", f"{metric} lost if never collected", caption, view_figures.plot_ablation, result)
    caption = "Each fit ranks the views on its own training subjects, and is refitted on the first few."
    if kept := result.smallest_set():
        caption += f" The fewest within 0.01 of all views: most often {listed(kept)}."
    yield draw("leading-views", "How few views are enough", caption, view_figures.plot_leading_views, result)


def _performance(result: Evaluation) -> Blocks:
    yield tables.metrics(result)
    if result.labels:
        caption = "On unseen subjects." + " The band is the range over repeats." * (len(result.predictions) > 1)
        yield draw("roc", "ROC curve", caption, score_figures.plot_roc, result)
    caption = "Subjects in equal bins of their prediction, with 95% intervals that treat them as independent."
    yield draw("calibration", "Calibration", caption, score_figures.plot_calibration, result)
    if result.kind == "multiclass":
        caption = "Subjects by their most probable class, as the mean over repeats."
        yield draw("confusion-matrix", "Confusion matrix", caption, score_figures.plot_confusion, result)
        yield tables.classes(result, [MODEL], "classes", "Each class against the rest")
    if "null" in result.dataset:
        caption = "The whole model is refitted on each shuffled outcome, on the folds of the first repeat."
        yield draw("permutations", "Permutation test", caption, score_figures.plot_permutations, result)


def _comparisons(result: Evaluation) -> Blocks:
    if len(result.models) < 2:
        return
    caption = "With 95% intervals."
    if sum(model.startswith("only ") for model in result.models) > score_figures.BEST_SINGLE_VIEWS:
        caption += " Only the best single views are drawn; the CSV has all."
    caption += " Grey ticks are the repeats." * (len(result.predictions) > 1)
    yield draw("comparison", "All models, on the same folds", caption, score_figures.plot_comparison, result)
    yield tables.comparison(result)
    if result.kind == "multiclass":
        partial = result.comparison()["difference"].isna()
        whole = [m for m in partial.index[~partial] if not m.startswith("only ") and not m.endswith(" alone")]
        if len(whole) > 1:
            yield tables.classes(result, whole, "strategies", "Each class, by strategy")
        if partial.any():
            yield tables.classes(
                result, list(partial.index[partial]), "binary-tasks", "Two classes at a time", by_class=False
            )
    if "flat_view_weight" in result.details[MODEL] and result.tables["views"].index.str.contains("/").any():
        for level, title in (("views", "each view on its own"), ("branches", "each branch as one view")):
            yield draw(f"flat-{level}", f"Two levels: {title}", _USED, view_figures.plot_flat_weights, result, level)
    for number, model in enumerate(list(result.details)[1:], 1):
        yield from _elastic_net(result, model, f"-{number}")


def _subgroups(result: Evaluation) -> Blocks:
    for number, variable in enumerate(result.tables["variables"], 1):
        title = f"{title_of(result.scorer.primary)} by {variable}"
        caption = "Within each level, with 95% intervals. The dashed line is the score on everyone."
        yield draw(f"subgroups-{number}", title, caption, score_figures.plot_breakdown, result, variable)
        yield tables.breakdown(result, variable, f"subgroup-counts-{number}")


def _maps(result: Evaluation) -> Blocks:
    importance = result.importance().loc[brain.voxel_views(result.model)]
    order = [column for column in ("mrm", "l2_norm", "selected") if column in importance]
    for number, view in enumerate(importance.sort_values(order, ascending=False).index[:MOST_MAPS], 1):
        caption = "Weights of the fit on all training subjects."
        if "selected" in importance:
            caption += f" This view was selected in {importance.at[view, 'selected']:.0%} of the outer fits."
        if result.kind == "binary":
            caption += f" Red raises the probability of {result.labels[result.scorer.positive]}."
        caption += " Weights also cancel noise, so they are not a map of where the disease is."
        yield draw(f"map-{number}", view, caption, brain.plot_brain_map, result, view)
