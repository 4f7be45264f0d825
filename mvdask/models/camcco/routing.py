"""Turn the answers of a multi-class model's decisions into one probability for each class."""

from collections.abc import Sequence

import numpy as np

from mvdask.models.camcco.decisions import Answer

TINY = 1e-300


def class_probabilities(layout: str, answers: Sequence[Answer], hard: bool) -> np.ndarray:
    """(subjects, classes). Under every layout, answers that are just the priors give the base rates."""
    n_classes = 1 + max(max(side) for answer in answers for side in answer.sides)
    if layout == "cascade":
        return _cascade(answers, n_classes, hard)
    if layout == "one-shot":
        return answers[0].probabilities
    if layout == "one-vs-all":
        scores = np.column_stack([answer.probabilities[:, 0] for answer in answers]) + TINY
    else:
        scores = _coupled(answers, n_classes)
    return scores / scores.sum(axis=1, keepdims=True)


def _cascade(answers: Sequence[Answer], n_classes: int, hard: bool) -> np.ndarray:
    """Products along the cascade. Under hard routing, a class that passes a subject on keeps no share of them."""
    n_subjects = len(answers[0].informed)
    result = np.zeros((n_subjects, n_classes))
    reaching = np.ones(n_subjects)  # the probability of getting as far as this level
    for answer in answers:
        stays, goes = answer.probabilities.T
        if hard and answer is not answers[-1]:
            passed = answer.informed & (stays <= goes)
            stays = np.where(passed, 0, stays)
            goes = np.where(passed, 1, goes)
        result[:, answer.sides[0][0]] = reaching * stays
        reaching = reaching * goes
    result[:, answers[-1].sides[1][0]] = reaching
    return result


def _coupled(answers: Sequence[Answer], n_classes: int) -> np.ndarray:
    """1 / p_i = 1 + sum over j of p_j / p_i, and each pair's decision gives one of those ratios."""
    inverse = np.ones((len(answers[0].informed), n_classes))
    for answer in answers:
        (first,), (second,) = answer.sides
        p_first, p_second = answer.probabilities.T + TINY
        inverse[:, first] += p_second / p_first
        inverse[:, second] += p_first / p_second
    return 1 / inverse
