"""Read a study file into plain records. No other file is opened here."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import fields, replace

from mvdask.cohort.hierarchy import MAX_DEPTH, check_paths
from mvdask.errors import InputError
from mvdask.study import sources
from mvdask.study.findings import Findings
from mvdask.study.spec import keys
from mvdask.study.spec.follow_up import follow_up_spec
from mvdask.study.spec.keys import Section, listed
from mvdask.study.spec.records import (
    STUDY_FILE,
    SUBJECTS,
    ArrayOptions,
    ImageSpec,
    Layout,
    Pivot,
    Side,
    Study,
    SubjectSpec,
    TableSpec,
    view_title,
)

MAX_STUDY_BYTES = 2 * 2**20
SECTIONS = ["subjects", "follow_up", "views"]
HEMISPHERE = "{hemi}"
# Each of these keys means nothing without one of some others.
_NEEDS = {
    "regions": ["atlas"],
    "labels": ["atlas"],
    "atlas_map": ["atlas"],
    "resample": ["mask", "atlas"],
    "annotations": ["transpose"],
    "names_from": ["values_from", "transpose"],
    "values_from": ["names_from"],
    "name": ["value"],
}
# tomllib's work grows with the square of a dotted key's length, so such a key is refused before parsing.
_ENDLESS_KEY = re.compile(
    r"""(?m)(?:^|[\[{,])[ \t]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){32}"""
)


def read_study(url: str, folder: str | None = None) -> tuple[Study, Findings]:
    """Return the usable sections of a study file, and what is wrong with it. Its paths may start from `folder`."""
    findings = Findings()
    with findings.catching(STUDY_FILE):
        with sources.opened(url) as file:
            raw = file.read(MAX_STUDY_BYTES + 1)
        return parse_study(raw, folder or url.rpartition("/")[0], findings), findings
    return Study(None, {}), findings


def parse_study(raw: bytes, folder: str, findings: Findings) -> Study:
    """Parse a study file's bytes. Its paths are relative to `folder`."""
    document = keys.lowered(_load_toml(raw), STUDY_FILE, findings)
    for key in document:
        if key not in SECTIONS:
            findings.error(STUDY_FILE, keys.unknown_key(key, SECTIONS))
    subjects = None
    with findings.catching(SUBJECTS):
        subjects = _subject_spec(document.get("subjects"), folder, findings)
    if subjects is not None and "follow_up" in document:
        subjects = replace(subjects, follow_up=follow_up_spec(document["follow_up"], findings))
    if not (isinstance(document.get("views"), dict) and document["views"]):
        raise InputError('it has no views. Add a section such as [views."mri/thickness"], with table = "file.csv".')
    sections = [found for path, section in document["views"].items() for found in _view_sections(path, section)]
    check_paths([path for path, _ in sections])
    views = {}
    absent = []
    for path, section in sections:
        with findings.catching(view_title(path)):
            spec = _view_spec(path, section, folder, findings)
            if spec is None:
                absent.append(path)
            else:
                views[path] = spec
    if len(absent) == len(sections):
        raise InputError("every view is absent. Add one that this cohort has.")
    return Study(subjects, views, absent)


def _load_toml(raw: bytes) -> Section:
    if len(raw) > MAX_STUDY_BYTES:
        raise InputError(f"it is over {MAX_STUDY_BYTES // 2**20} MB, the limit. Check that this is the study.toml.")
    try:
        text = sources.decoded(raw)
        if _ENDLESS_KEY.search(text):
            raise RecursionError
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"it is nested too deeply. Views may lie {MAX_DEPTH} levels deep.") from None
    except ValueError as error:
        raise InputError(
            f"it is not valid TOML: {str(error)[:300]}. Put text and view paths in straight quotes, "
            'as in [views."a/b"], write file paths with /, and separate words with plain spaces.'
        ) from None


def _view_sections(path: str, section: object) -> Iterator[tuple[str, object]]:
    """Unfold [views.a.b], which means the same as [views."a/b"]."""
    children = section if isinstance(section, dict) else {}
    is_branch = children and all(isinstance(child, dict) for child in children.values())
    if is_branch and path.count("/") < MAX_DEPTH:
        for name, child in children.items():
            yield from _view_sections(f"{path}/{name}", child)
    else:
        yield path, section


def _subject_spec(section: object, folder: str, findings: Findings) -> SubjectSpec:
    given = keys.valid_keys(section, keys.SUBJECT_KEYS, SUBJECTS, findings) if isinstance(section, dict) else {}
    if "table" not in given:
        raise InputError('the study needs this section, with the subject table, as in table = "participants.tsv".')
    exclude = [sources.resolve(folder, name) for name in listed(given.pop("exclude", []))]
    kinship = sources.resolve(folder, given.pop("kinship")) if "kinship" in given else None
    outcome = given.pop("outcome", None)
    groups = given.pop("groups", None)
    numeric = listed(given.pop("numeric", []))
    table = _table_spec({"value_labels": True, **given, "is_subject_table": True}, folder)
    return SubjectSpec(table, outcome, exclude, kinship, groups, numeric)


def _view_spec(path: str, section: object, folder: str, findings: Findings) -> TableSpec | ImageSpec | None:
    """Return None for a view that is declared absent, whose other keys may stay as another cohort needs them."""
    if not isinstance(section, dict):
        raise InputError('it must be a section, such as [views."mri/thickness"], with its keys on the lines below.')
    named = [source for source in keys.VIEW_KEYS if source in map(str.lower, section)]
    every_key = {key: kind for kinds in keys.VIEW_KEYS.values() for key, kind in kinds.items()}
    kinds = keys.VIEW_KEYS[named[0]] if len(named) == 1 else every_key
    given = keys.valid_keys(section, {**kinds, "absent": keys.FLAG}, view_title(path), findings)
    if given.pop("absent", False):
        return None
    if len(named) != 1 or named[0] not in given:
        raise InputError(f"say where it comes from, with exactly one of the keys {', '.join(keys.VIEW_KEYS)}.")
    if "coordinates" in given:
        given["coordinates"] = sources.resolve(folder, given["coordinates"])
    return _table_spec(given, folder) if named == ["table"] else _image_spec(named[0], given, folder)


def _table_spec(given: Section, folder: str) -> TableSpec:
    urls = list(dict.fromkeys(sources.resolve(folder, name) for name in listed(given.pop("table"))))
    _check_needs(given)
    given["annotations"] = tuple(listed(given.get("annotations", [])))
    if "values_from" in given:
        if given.get("transpose"):
            raise InputError("give either 'values_from', for a long table, or 'transpose'.")
        where = tuple((name, tuple(listed(values))) for name, values in given.pop("where", {}).items())
        given["pivot"] = Pivot(given.pop("values_from"), given.get("id"), where)
    layout = Layout(**{key.name: given.pop(key.name) for key in fields(Layout) if key.name in given})
    if not isinstance(given.get("missing", {}), dict):
        given["missing"] = {"*": given["missing"]}
    if not isinstance(given.get("categorical", {}), dict):
        given["categorical"] = {name: [] for name in listed(given["categorical"])}
    for key in given.keys() & {"columns", "drop", "fields"}:
        given[key] = listed(given[key])
    for key in given.keys() & {"where", "missing"}:
        given[key] = {name: listed(values) for name, values in given[key].items()}
    return TableSpec(urls, layout, **given)


def _check_needs(given: Section) -> None:
    for key, needs in _NEEDS.items():
        if key in given and given.keys().isdisjoint(needs):
            raise InputError(f"{key!r} needs the key {needs[0]!r}. Add that, or remove {key!r}.")


def _image_spec(source: str, given: Section, folder: str) -> ImageSpec:
    _check_needs(given)
    if "id_pattern" in given and "order" not in given:
        raise InputError("'id_pattern' applies to the ids in 'order'. Add that key, or remove 'id_pattern'.")
    if "volume" in given and "volumes" in given:
        raise InputError("give either 'volume', for one view, or 'volumes', for a view of each.")
    if "order" in given:
        if given.keys() & {"volume", "volumes", "repeats", "baseline"} or len(listed(given[source])) > 1:
            raise InputError("with 'order', name one file, and no 'volume', 'volumes', 'repeats' or 'baseline'.")
        given["order"] = sources.resolve(folder, given["order"])
    if "volume" in given:
        given["volumes"] = {"": given.pop("volume")}
    elif isinstance(given.get("volumes"), list):
        given["volumes"] = {str(volume): volume for volume in given["volumes"]}
    sides = _sides(source, given, folder)
    array = ArrayOptions(**{key.name: given[key.name] for key in fields(ArrayOptions) if key.name in given})
    others = {key.name: given[key.name] for key in fields(ImageSpec) if key.name in given}
    return ImageSpec(source, folder, sides, array, **others)


def _sides(source: str, given: Section, folder: str) -> list[Side]:
    """Fill in {hemi} for each hemisphere."""
    names = given.get("hemispheres", [""])
    templates = listed(given[source])
    baseline = listed(given.get("baseline", []))
    if len(names) > 1 and not all(HEMISPHERE in template for template in templates + baseline):
        raise InputError(f"'hemispheres' needs {HEMISPHERE} in the template, where their names stand.")

    def own_file(key: str, place: int) -> str | None:
        if key not in given:
            return None
        paths = listed(given[key])
        if len(paths) not in (1, len(names)):
            raise InputError(f"{key!r} takes one file, or with 'hemispheres' the left and the right one.")
        return sources.resolve(folder, paths[place % len(paths)].replace(HEMISPHERE, names[place]))

    def filled(paths: list[str], name: str) -> list[str]:
        return [path.replace(HEMISPHERE, name) for path in paths] if name else paths

    labels = given.get("labels", {})
    return [
        Side(
            name=name,
            templates=filled(templates, name),
            baseline=filled(baseline, name),
            mask=own_file("mask", place),
            atlas=own_file("atlas", place),
            labels=labels if isinstance(labels, dict) else own_file("labels", place) or {},
        )
        for place, name in enumerate(names)
    ]
