"""Tell healthy, mildly impaired and demented people apart in two steps, and see which tests each step needs."""

from sklearn.model_selection import StratifiedShuffleSplit

import mvdask
from mvdask.cohort.simulate_stages import simulate_stages

views, subjects = simulate_stages()
diagnosis = subjects["diagnosis"]

model = mvdask.CaMCCoClassifier().fit(views, diagnosis)
print(model.describe(), model.modality_aucs_.round(2), sep="\n\n", end="\n\n")

# A new patient needs only the tests that the cascade chose.
patients = {path: views[path].head(3) for path in model.selected_views_}
print(model.prediction_table(patients).round(2), end="\n\n")

# The paper's design: learn on 40% of the subjects, test on the rest, and compare with the other strategies.
hold_out = StratifiedShuffleSplit(1, train_size=0.4, random_state=0)
result = mvdask.evaluate(mvdask.CaMCCoClassifier(), views, diagnosis, cv=hold_out, compare="all")
print(result.comparison()["mean"].round(2).to_string(), end="\n\n")
print(result.class_metrics()["mean"].unstack().round(2), result.confusion(), sep="\n\n", end="\n\n")

# The same cascade with a StaPLR model at each level, and so a minority report measure for each decision.
print(mvdask.CaMCCoClassifier(fusion="staplr").fit(views, diagnosis).mrm().round(2))
