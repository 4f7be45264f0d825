"""What the name of a subject variable, or of a class, says."""

import re


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SUFFIXES = _vocabulary("id ids no nr num number code")
_PLACES = _vocabulary(
    "site centre center clinic hospital institution lab scanner machine vendor manufacturer protocol batch plate "
    "chip array cohort study dataset country region ethnicity race"
)
_PEOPLE = _vocabulary(
    "person subject subj sub participant patient individual donor woman man mother child family fam twin pair "
    "household animal mouse rid ptid eid pid iid fid"
)
_QUANTITIES = _vocabulary(
    "age year years yrs month months week weeks day days date time duration education educ edu score scale stage "
    "grade severity count n size dose iq fiq mmse moca bmi height weight volume icv tiv etiv income ses"
)
_CONTROLS = _vocabulary(
    "control controls ctrl ctl con healthy hc cn nc cu nl normal negative neg no none false absent benign td tdc "
    "typical unaffected not non"
)


def is_control(label: object) -> bool:
    """Whether a class is called as those without the disease usually are, such as "control" or "non-demented"."""
    return bool(_words(label) & _CONTROLS) or str(label).lower().startswith("non")


def is_quantity(name: object) -> bool:
    """Such as "age" or "years_of_education"."""
    words = _words(name)
    return bool(words & _QUANTITIES) and not words & _PLACES


def is_place(name: object) -> bool:
    """Such as "site" or "ScannerID": somewhere that many subjects were measured, or a kind that they belong to."""
    words = _words(name) - _SUFFIXES - {"assessment", "imaging", "scan", "mri", "recruitment"}
    return bool(words) and words <= _PLACES


def is_person(name: object) -> bool:
    """Such as "patient_id" or "family"."""
    return bool(_words(name) & _PEOPLE) and _words(name) <= _PEOPLE | _SUFFIXES


def _words(name: object) -> set[str]:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))}
    return {word.removesuffix("id") if word.removesuffix("id") in _PLACES | _PEOPLE else word for word in words}
