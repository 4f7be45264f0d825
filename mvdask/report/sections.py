"""Which figures and tables an evaluation gets, in which order, and what their captions say."""

from collections.abc import Iterator
from functools import partial

from mvdask.cohort.hierarchy import ROOT
from mvdask.evaluation import Evaluation, importance
from mvdask.evaluation.comparisons import MODEL
from mvdask.evaluation.metrics import title_of
from mvdask.evaluation.wording import listed
from mvdask.report import cascade, score_figures, score_sections, tables, view_figures
from mvdask.report.blocks import Block, Fold, Picture, Section, Table
from mvdask.report.feature_section import feature_blocks
from mvdask.report.scales import class_name, mrm_range
from mvdask.report.tree_table import trees

MOST_BRANCHES = 8
MOST_CLASSES = 6
FEW_MODELS = 6
Blocks = Iterator[Block]
_BOXES = "Boxes span the quartiles over outer fits, and whiskers the range."
_USED = f"{_BOXES} At right: the share of fits in which it is not zero."
draw = Picture.draw


def sections(result: Evaluation) -> list[Section]:
    """Those that have anything to show."""
    parts = {
        "views": ("Views", trees),
        "cascade": ("Cascade", _cascade),
        "importance": ("Importance", _importance),
        "maps": ("Where the signal lies", feature_blocks),
        "collect": ("What to collect", _ablation),
        "performance": ("Performance", score_sections.performance),
        "decisions": ("Decisions", score_sections.decisions),
        "comparisons": ("Comparisons", _comparisons),
        "subgroups": ("Subgroups", score_sections.subgroups),
        "subjects": ("Subjects", score_sections.subjects),
    }
    built = [Section(name, title, list(blocks(result))) for name, (title, blocks) in parts.items()]
    if result.is_validation:  # It asks how well the model holds up, and learns nothing new of the views.
        built.sort(key=lambda section: section.name in ("views", "cascade", "maps"))
    return [section for section in built if section.blocks]


def _cascade(result: Evaluation) -> Blocks:
    levels = cascade.levels_of(result)
    if levels is None:
        return
    caption = "Fitted on all training subjects, with the modalities that each level fuses at left."
    if "level" in result.details[MODEL]:
        by_fit = result.details[MODEL]["level"]
        left_first = by_fit[levels["split_off"].iloc[0]] == by_fit.min(axis=1)
        caption += f" The same class left first in {left_first.mean():.0%} of the outer fits."
    yield draw("cascade", "The cascade", caption, cascade.plot_cascade, result)
    for number, (label, rest) in enumerate(zip(levels["split_off"], levels["rest"]), 1):
        title = f"Level {number}: {label} against {listed(rest)}"
        caption = "Outer-fold AUC among the subjects of these classes, with 95% intervals."
        yield draw(f"cascade-level-{number}", title, caption, cascade.plot_cascade_level, result, number)


def _importance(result: Evaluation) -> Blocks:
    if "mrm" in result.details[MODEL]:
        yield from _mrm(result)
    if "weight" in result.details[MODEL]:
        yield Fold("Weights of the views and branches", list(_weights(result)), opens_in_print=False)
    yield from _elastic_net(result, MODEL, "")


def _mrm(result: Evaluation) -> Blocks:
    meaning = f"moves when one view's output goes {mrm_range(result)} while the others stay at their mean"
    caption = (
        f"How far the prediction {meaning}. Bars are medians over outer fits, and lines 95% intervals for the mean "
        "over cohorts of this size. At right: subjects who have the view."
    )
    title = "Minority report measure"
    if result.kind != "multiclass":
        yield draw("mrm", title, caption, view_figures.plot_mrm, result)
        return
    by_class = (
        f"How far a class's probability against the rest {meaning}: the median over the outer fits. A star marks "
        "a view that carries signal for that class, used or not, adjusted for all views and classes."
    )
    yield draw("mrm-classes", f"{title} of each class", by_class, view_figures.plot_class_mrm, result)
    pictures = [draw("mrm", f"{title}, as the mean over classes", caption, view_figures.plot_mrm, result)]
    for number, label in enumerate(result.labels[:MOST_CLASSES], 1):
        plot = partial(view_figures.plot_mrm, label=label)
        pictures.append(
            draw(f"mrm-{number}", f"{title} of {class_name(result, label)}", "With 95% intervals.", plot, result)
        )
    which = "Each class" if len(result.labels) <= MOST_CLASSES else f"The first {MOST_CLASSES} classes"
    yield Fold(f"{which}, with intervals", pictures, opens_in_print=False)


def _weights(result: Evaluation) -> Iterator[Picture]:
    own = result.details[MODEL]
    branches = [branch for branch in result.hierarchy.children if branch != ROOT]
    caption = _USED
    if branches:
        caption += " Compare across branches by MRM, never by weight."
    if len(branches) > MOST_BRANCHES:
        caption += f" The {MOST_BRANCHES} branches selected most often follow."
    yield draw("weights-1", "Weights at the top level", caption, view_figures.plot_weights, result, ROOT)
    most_used = own["selected"][branches].astype(float).mean().nlargest(MOST_BRANCHES).index
    for number, branch in enumerate((node for node in own["weight"] if node in most_used), 2):
        yield draw(f"weights-{number}", f"Weights within {branch}", _USED, view_figures.plot_weights, result, branch)


def _elastic_net(result: Evaluation, model: str, suffix: str) -> Iterator[Picture]:
    details = result.details[model]
    if "nonzero" not in details:
        return
    name = "the elastic net" if model == MODEL else f"“{model}”"
    caption = f"{_BOXES} At right: the median share of the view's features."
    if "setting" in details:
        caption += f" The median mixing value was {details['setting']['l1_ratio'].median():.2g}, where 1 is the lasso."
    yield draw(f"nonzero{suffix}", f"Features kept by {name}", caption, view_figures.plot_nonzero, result, model)
    title = f"Coefficient norms in {name}"
    yield draw(f"norms{suffix}", title, _USED, view_figures.plot_coefficient_norms, result, model)


def _ablation(result: Evaluation) -> Blocks:
    if not importance.is_ablated(result) or len(result.hierarchy.views) < 2:
        return
    adjusted = "" if importance.has_old_ablation(result) else ", adjusted for all views and branches"
    caption = (
        "The model is refitted without each branch or view, so others can stand in for it. "
        f"Lines are paired 95% intervals{adjusted}."
    )
    title = f"{title_of(result.stored_metric)} lost if never collected"
    yield draw("ablation", title, caption, view_figures.plot_ablation, result)
    caption = "Each fit ranks the views on its own training subjects, and is refitted on the first few."
    kept = result.smallest_set()
    if kept:
        caption += f" The fewest within 0.01 of all views, whether confirmed or not: most often {listed(kept)}."
    yield draw("leading-views", "How few views are enough", caption, view_figures.plot_leading_views, result)


def _comparisons(result: Evaluation) -> Blocks:
    if len(result.models) < 2:
        return
    caption = "With 95% intervals."
    if sum(model.startswith("only ") for model in result.models) > score_figures.BEST_SINGLE_VIEWS:
        caption += " Only the best single views are drawn; the CSV has all."
    if len(result.predictions) > 1:
        caption += " Grey ticks are the repeats."
    yield draw("comparison", "All models, on the same folds", caption, score_figures.plot_comparison, result)
    differences = tables.comparison(result)
    yield Fold(differences.title, [differences]) if len(differences.text) > FEW_MODELS else differences
    if result.kind == "multiclass":
        by_class = list(_strategies(result))
        if by_class:
            yield Fold("The other models, class by class", by_class)
    inside = list(_inside_comparisons(result))
    if inside:
        yield Fold("Which views the other models use", inside, opens_in_print=False)


def _inside_comparisons(result: Evaluation) -> Iterator[Picture]:
    if "flat_view_weight" in result.details[MODEL] and len(result.hierarchy.children) > 1:
        for level, title in (("views", "each view on its own"), ("branches", "each branch as one view")):
            yield draw(f"flat-{level}", f"Two levels: {title}", _USED, view_figures.plot_flat_weights, result, level)
    for number, model in enumerate(list(result.details)[1:], 1):
        yield from _elastic_net(result, model, f"-{number}")


def _strategies(result: Evaluation) -> Iterator[Table]:
    """Tables by class: of the models that know all classes, and of those that know two."""
    partial = result.comparison()["difference"].isna()
    whole = [name for name in partial.index[~partial] if not name.startswith("only ") and not name.endswith(" alone")]
    if len(whole) > 1:
        yield tables.classes(result, whole, "strategies", "Each class, by strategy")
    if partial.any():
        pairs = list(partial.index[partial])
        yield tables.classes(result, pairs, "binary-tasks", "Two classes at a time", by_class=False)
