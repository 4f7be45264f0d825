"""The study file's reader, and the stated limits."""

import gzip
import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mvdask.study.findings import Findings
from mvdask.study.spec import keys
from mvdask.study.spec.parser import parse_study
from mvdask.study.spec.records import ImageSpec, Side

SMALLEST = """
[subjects]
table = "participants.tsv"
id = "participant_id"

[views."structural/thickness"]
table = "thickness.csv"

[views."functional/alff"]
images = "alff/{subject}.nii.gz"
mask = "mask.nii.gz"
"""


def parse(text):
    findings = Findings()
    with findings.catching("file"):
        return parse_study(text if isinstance(text, bytes) else text.encode(), "/data", findings), findings
    return None, findings


def test_the_smallest_study():
    study, findings = parse(SMALLEST)
    assert findings.ok and study.subjects.table.urls == ["/data/participants.tsv"]
    assert study.views["functional/alff"] == ImageSpec(
        "images", "/data", [Side("", ["alff/{subject}.nii.gz"], [], "/data/mask.nii.gz", None, {})]
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALLEST.replace("\n", "\r\n"),
        SMALLEST.replace("table", "Table").replace("[subjects", "[SUBJECTS"),
        SMALLEST.replace('"structural/thickness"', "structural.thickness"),
        SMALLEST.replace('"mask.nii.gz"', r"'.\mask.nii.gz'"),
    ],
)
def test_other_spellings_mean_the_same(text):
    assert parse(text) == parse(SMALLEST)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


WORDS = st.text("ab /.*{}(\\,é", max_size=4) | st.sampled_from(["all", "views", "utf-16", "31-0", "(.*)"])
VALUES = st.recursive(
    WORDS | st.integers(-1, 3) | st.booleans() | st.just(0.5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=200)
@given(data=st.data(), source=st.sampled_from(list(keys.VIEW_KEYS)))
def test_every_key_is_either_used_or_reported(data, source):
    known = keys.VIEW_KEYS[source]
    section = data.draw(st.dictionaries(st.sampled_from([*known, "stray"]), VALUES, max_size=3)) | {source: "f"}
    study, findings = parse(f'subjects.table = "s.csv"\nviews.v = {toml(section)}')
    faulty = [key for key, value in section.items() if key not in known or not known[key].accepts(value)]
    assert all(any(repr(key) in error for error in findings.errors) for key in faulty)
    if findings.ok and len(section) > 1:
        bare, _ = parse(f'subjects.table = "s.csv"\nviews.v = {toml({source: "f"})}')
        defaults = {"transpose": False, "id_prefix": "", "regions": "means"}
        assert study != bare or all(defaults[key] == section[key] for key in section.keys() - {source})


@settings(max_examples=200)
@given(start=st.integers(0, len(SMALLEST)), length=st.integers(0, 30), junk=st.binary(max_size=4))
def test_a_damaged_file_gives_a_usable_study_or_a_message(start, length, junk):
    raw = SMALLEST.encode()
    study, findings = parse(raw[:start] + junk + raw[start + length :])
    assert findings.errors or (study.subjects and study.views)


UNDER_CAPS = """
import resource, sys, psutil, mvdask
mvdask.check(sys.argv[1])  # loads the libraries, which are not what is capped
process = psutil.Process()
resource.setrlimit(resource.RLIMIT_DATA, (process.memory_info().data + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 6,) * 2)
with mvdask.settings(workers=1):
    for study in sys.argv[2:]:
        print(mvdask.check(study).errors[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_input_past_a_limit_is_refused_under_caps_on_memory_and_time(folder):
    header = nib.Nifti1Header()
    header.set_data_shape((30_000, 30_000, 30_000))
    folder.write("s1.nii.gz", gzip.compress(header.binaryblock + bytes(100)))
    header.set_data_shape((600, 600, 600))
    folder.write("s1.nii", header.binaryblock + bytes(100))
    folder.write("s1.gii", '<GIFTI><DataArray Dimensionality="1" Dim0="99999999999"/></GIFTI>')
    with open(folder.path / "s1.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    start = 'subjects.table = "subjects.csv"\n'
    studies = {
        start + "views." + "a." * 500_000 + "b = 1": "nested too deeply",
        start + "views = " + "[" * 100_000: "nested too deeply",
        start + "".join(f"views.v{i}.table = 't'\n" for i in range(10_001)): "limit is 10,000",
        start + 'views.v.images = "{subject}.nii.gz"': "The limit is 268,435,456",
        start + 'views.v.images = "{subject}.gii"': "The limit is 268,435,456",
        start + 'views.v.matrices = "{subject}.npy"': "The limit is 268,435,456",
        start + 'views.v.images = "{subject}.nii"': "shorter than its header declares",
        "": "over 2 MB",
    }
    paths = [folder.path / f"{i}.toml" for i in range(len(studies))]
    for path, text in zip(paths, studies):
        path.write_text(text)
    with open(paths[-1], "wb") as file:
        file.truncate(2**34)  # sparse
    folder.describe('table = "subjects.csv"')
    run = subprocess.run([sys.executable, "-c", UNDER_CAPS, folder.study, *paths], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert all(cause in line for cause, line in zip(studies.values(), run.stdout.splitlines(), strict=True)), run.stdout
