"""Simulated cohorts from a known population, so that a fitted model's true score can be measured on new subjects."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit
from sklearn.model_selection import LeaveOneOut, StratifiedShuffleSplit

import mvdask
from mvdask.models.survival import survival_outcome

INNER_FOLDS = 3
STRENGTHS = {"strong": 1.0, "weak": 0.5, "noise": 0.0}  # each view's share of a scenario's effect
PERSON_SHARE = 0.7  # of the variance of a feature, among repeat visits
SITE_SHIFT = 0.5  # the SD of a feature's mean over sites
SITE_EFFECT_SPREAD = 0.25  # the relative SD of the effect over sites


@dataclass(frozen=True)
class Cohort:
    views: dict[str, np.ndarray]
    y: np.ndarray
    person: np.ndarray
    site: np.ndarray
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Scenario:
    """Three views, which carry all, half and none of `effect`: the distance between classes, in SDs."""

    subjects: int
    effect: float
    prevalence: float = 0.3
    outcome: str = "binary"  # or "multiclass", "gaussian", "poisson", "survival" or "delayed entry"
    features: int = 5
    noise_views: int = 0  # beyond the first three
    visits: int = 1  # rows for each person
    sites: int = 1  # several are left out in turn
    volunteers: bool = False  # who takes part depends on the outcome and on a feature, and weights undo that
    model: str = "staplr"
    design: str = "folds"  # or "hold-out", "leave-one-out", "test cohort" or "validation"
    options: dict = field(default_factory=dict)  # for `evaluate`

    def draw(self, rng, rows=None, sites=None):
        if self.volunteers and rows is None:
            return self._volunteers(rng)
        rows = rows or self.subjects
        sites = sites or self.sites
        person = np.arange(rows) // self.visits
        site = person % sites
        y, severity = self._outcomes(rng, person[-1] + 1, sites)
        effect = self.effect * np.ones(sites)
        if sites > 1:
            effect *= rng.normal(1, SITE_EFFECT_SPREAD, sites)
        views = {}
        strengths = STRENGTHS | {f"branch {k % 3}/noise {k}": 0.0 for k in range(self.noise_views)}
        for name, strength in strengths.items():
            values = rng.normal(size=(rows, self.features))
            if self.visits > 1:
                own = rng.normal(size=(len(y), self.features))[person]
                values = np.sqrt(PERSON_SHARE) * own + np.sqrt(1 - PERSON_SHARE) * values
            if sites > 1:
                values += SITE_SHIFT * rng.normal(size=(sites, self.features))[site]
            shift = strength * effect[site] * severity[person] / np.sqrt(self.features)
            views[name] = values + shift[:, None]
        return Cohort(views, y[person], person, site)

    def _volunteers(self, rng):
        """Unweighted, such a cohort shows a link between the noise view and the outcome that its population lacks."""
        population = self.draw(rng, 10 * self.subjects)
        y = population.y["event"] if population.y.dtype.names else population.y
        ill = (y > np.mean(y)).astype(float)
        chance = 0.1 + 0.9 * expit(2 * ill + population.views["noise"][:, 0] * (2 * ill - 1) - 1.5)
        rows = np.flatnonzero(rng.random(len(y)) < chance)[: self.subjects]
        views = {name: view[rows] for name, view in population.views.items()}
        return Cohort(views, population.y[rows], np.arange(len(rows)), population.site[rows], 1 / chance[rows])

    def _follow_up(self, rng, severity):
        """About `prevalence` have an event. With delayed entry the hazard rises with age."""
        dose = rng.exponential(np.exp(-severity))
        end = rng.uniform(0.5, 1.5, len(dose))
        entry = rng.uniform(1, 3, len(dose)) if self.outcome == "delayed entry" else None
        scale = -np.log(1 - self.prevalence) * 0.75
        onset = dose / scale if entry is None else np.sqrt(entry**2 + 5 * dose / scale) - entry
        time = np.minimum(onset, end) + (0 if entry is None else entry)
        return survival_outcome(time, onset < end, entry)

    @property
    def is_survival(self):
        return self.outcome in ("survival", "delayed entry")

    def _outcomes(self, rng, people, sites):
        """Each person's outcome, and the severity that their features reflect."""
        if self.is_survival:
            severity = rng.normal(size=people)
            return self._follow_up(rng, severity), severity
        if self.outcome in ("gaussian", "poisson"):
            severity = rng.normal(size=people)
            return (severity if self.outcome == "gaussian" else rng.poisson(np.exp(0.5 + 0.6 * severity))), severity
        if self.outcome == "multiclass":
            y = rng.permutation(people) % 3
        elif sites > 1:
            prevalence = rng.permutation(np.linspace(0.15, 0.7, sites))
            y = rng.random(people) < prevalence[np.arange(people) % sites]
        else:
            y = rng.permutation(people) < round(self.prevalence * people)
        return y.astype(int), y.astype(float)

    def estimator(self, views=None):
        if self.is_survival:
            return mvdask.StaPLRSurvival(views, cv=INNER_FOLDS)
        if self.model == "elastic net":
            return mvdask.ElasticNetClassifier(views, cv=INNER_FOLDS, l1_ratios=[0.5], n_lambdas=10)
        if self.model == "camcco":
            return mvdask.CaMCCoClassifier(views, cv=INNER_FOLDS, n_repeats=1)
        if self.outcome in ("gaussian", "poisson"):
            return mvdask.StaPLRRegressor(views, family=self.outcome, cv=INNER_FOLDS)
        return mvdask.StaPLRClassifier(views, cv=INNER_FOLDS)

    def groups(self, cohort):
        return cohort.person if self.visits > 1 else None

    def evaluate(self, cohort, rng):
        options = {"groups": self.groups(cohort), "sample_weight": cohort.weights, **self.options}
        if self.sites > 1:
            options["leave_out"] = cohort.site
        elif self.design == "hold-out":
            options["cv"] = StratifiedShuffleSplit(1, test_size=0.3, random_state=0)
        elif self.design == "leave-one-out":
            options["cv"] = LeaveOneOut()
        elif self.design == "validation":
            new = self.draw(rng)
            model = self.estimator().fit(cohort.views, cohort.y)
            return mvdask.validate(model, new.views, new.y, sample_weight=new.weights)
        elif self.design == "test cohort":
            test = self.draw(rng)
            options["test"] = (test.views, test.y)
        return mvdask.evaluate(self.estimator(), cohort.views, cohort.y, **options)
