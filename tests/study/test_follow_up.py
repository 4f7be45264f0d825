"""Outcomes that a study file derives from dates."""

import datetime

import numpy as np
import pandas as pd
import pytest

from mvdask.cohort.inputs import from_cohort

VIEW = 'table = "v.csv"'
KEYS = 'baseline = "visit"\ndeath = "died"\nend = [2020-12-31, "lost"]\noutcomes = { ill = ["gp", "hospital"] }\n'
# The id, the dates, and then the event and the days of follow-up, which were counted by hand.
PEOPLE = [
    ("well", "2010-01-02", None, None, None, None, 0, 4016),
    ("earlier column counts", "2010-03-25", "2012-03-25", "2011-03-25", None, None, 1, 365),
    ("ill before", "2010-03-05", "1975-06-14", "2015-01-01", None, None, None, None),
    ("ill that day", "2010-03-05", None, "2010-03-05", None, None, None, None),
    ("died", "2010-03-05", None, None, "2010-04-04", None, 0, 30),
    ("ill at death", "2010-03-05", None, "2010-04-14", "2010-04-14", None, 1, 40),
    ("lost", "2010-03-05", "2015-01-01", None, None, "2010-03-15", 0, 10),
    ("ill too late", "2020-12-01", "2021-02-01", None, "2021-03-01", None, 0, 30),
    ("came too late", "2021-01-01", None, None, None, None, None, None),
    ("never came", None, None, None, None, None, None, None),
]
TRUTH = pd.DataFrame(PEOPLE, columns=["id", "visit", "gp", "hospital", "died", "lost", "event", "days"]).set_index("id")
DATES = TRUTH.drop(columns=["event", "days"])


def write(folder, table, keys=KEYS):
    folder.write("subjects.csv", table.to_csv())
    folder.write("v.csv", pd.DataFrame({"x": np.cos(np.arange(len(table)))}, table.index).to_csv())
    return f"[follow_up]\n{keys}"


def changed(**cells):
    table = DATES.astype(object)
    for column, cell in cells.items():
        table.loc["well", column] = cell
    return table


def assert_true_outcome(cohort):
    np.testing.assert_array_equal(cohort["ill"], TRUTH["event"])
    np.testing.assert_allclose(cohort["ill_time"], TRUTH["days"] / 365.25)


def test_times_events_and_the_flow(folder):
    folder.write("gone.txt", "withdrew\n")
    table = pd.concat([DATES, DATES.iloc[:1].rename({"well": "withdrew"})])
    cohort = folder.ingest(VIEW, 'exclude = "gone.txt"\n' + write(folder, table))
    assert_true_outcome(cohort)
    record = from_cohort(cohort).history.record("ill", 5)
    assert [tuple(step.values()) for step in record["flow"]] == [
        ("in the subject table", 0, 11),
        ("withdrawn or excluded", 1, 10),
        ("without a baseline date", 1, 9),
        ("already ill at baseline", 2, 7),
        ("without follow-up after baseline", 1, 6),
        ("not selected, or without this outcome", 1, 5),
    ]
    assert record["follow_up"]["deaths_censored"] == 1
    assert cohort.attrs["ingested"]["[outcome ill]"]["diagnosed after the end"] == 2


def excel_days(day):
    return (day - datetime.datetime(1899, 12, 30)).days


SPELLINGS = ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y", "%B %d, %Y", "%d%b%Y:%H:%M:%S"]


@pytest.mark.parametrize("spelling", [*SPELLINGS, "%Y-%m-%dT23:30:00-05:00", excel_days])
def test_any_spelling_gives_the_same_outcome(folder, spelling):
    spell = spelling if callable(spelling) else lambda day: day.strftime(spelling)
    table = DATES.map(lambda text: spell(datetime.datetime.fromisoformat(text)), na_action="ignore")
    assert_true_outcome(folder.ingest(VIEW, write(folder, table)))


@pytest.mark.parametrize("name", ["subjects.xlsx", "subjects.parquet", "subjects.dta"])
def test_files_with_a_type_for_dates(folder, name):
    folder.describe(VIEW, write(folder, DATES))
    typed = DATES.apply(pd.to_datetime)
    {"xlsx": typed.to_excel, "parquet": typed.to_parquet, "dta": typed.to_stata}[name[9:]](folder.path / name)
    folder.write("study.toml", folder.study.read_text().replace("subjects.csv", name))
    assert folder.recheck().counts["[outcome ill]"] == folder.check(VIEW, write(folder, DATES)).counts["[outcome ill]"]


def test_day_and_month_are_not_guessed(folder):
    table = pd.DataFrame({"visit": "01/02/2010", "gp": ["03/02/2010", None]}, pd.Index(["a", "b"], name="id"))
    keys = 'baseline = "visit"\nend = "2011-01-01"\noutcomes.ill = "gp"\n'
    (error,) = folder.check(VIEW, write(folder, table, keys)).errors
    assert "'01/02/2010'" in error and "day_first" in error
    for order, days in (("true", 2), ("false", 59)):
        cohort = folder.ingest(VIEW, write(folder, table, f"{keys}day_first = {order}"))
        assert float(cohort["ill_time"][0]) * 365.25 == pytest.approx(days)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"died": "2009-01-01"}, "1 subject died before baseline, such as 'well' (baseline 2010-01-02, death 2009"),
        ({"died": "2012-01-01", "gp": "2013-01-01"}, "died before a diagnosis"),
        ({"lost": "2001-01-01"}, "left follow-up before baseline"),
        ({"gp": "2015"}, "'2015' for 'well', which is not a whole date"),
        ({"gp": "March 2015"}, "not a whole date"),
        ({"gp": "2015-02-30"}, "not a whole date"),
        ({"gp": "19000"}, "not a whole date"),
        ({"gp": "yes"}, "not a whole date"),
    ],
)
def test_a_faulty_date_gets_one_message(folder, cells, message):
    (error,) = folder.check(VIEW, write(folder, changed(**cells))).errors
    assert message in error


def test_faulty_dates_can_be_left_out_and_counted(folder):
    findings = folder.check(VIEW, write(folder, changed(died="2009-01-01"), KEYS + "drop_faulty = true"))
    assert findings.ok and findings.counts["[outcome ill]"]["with faulty dates"] == 1


def test_those_without_an_end_are_not_lost_in_silence(folder):
    (error,) = folder.check(VIEW, write(folder, DATES, KEYS.replace("2020-12-31, ", ""))).errors
    assert "2 subjects have no end of follow-up" in error


@pytest.mark.parametrize(
    ("visits", "message"),
    [
        (["25/03/2010", "03/25/2010"], "its day first in '25/03/2010', and second in '03/25/2010'"),
        (["25/03/2010", *(f"2010-0{month}-03" for month in range(4, 9))], "swapped their day and month"),
    ],
)
def test_a_column_in_two_orders_is_refused(folder, visits, message):
    table = pd.DataFrame({"visit": visits, "gp": None}).rename(index="s{}".format).rename_axis("id")
    (error,) = folder.check(
        VIEW, write(folder, table, 'baseline = "visit"\nend = 2020-01-01\noutcomes.ill = "gp"')
    ).errors
    assert message in error


def test_uk_biobank_fields_with_age_as_the_time_scale(folder):
    columns = {
        "p31": [0, 1, 0, 1],
        "p34": 1950,
        "p52": ["March", "3", "March", "March"],
        "p53_i0": "2008-01-01",
        "p53_i2": "2014-03-15",
        "p40000_i0": [None, "2016-03-15", None, None],
        "p40000_i1": None,
        "p42018": ["2018-03-15", None, "2037-07-07", "2019-01-01"],
        "p130836": [None, None, None, "Code has no event date"],
    }
    keys = """baseline = 53
    birth = [34, 52]
    death = 40000
    end = 2022-03-15
    outcomes = { dementia = [42018, 130836], death = { diagnosis = 40000, end = 2020-03-15 } }"""
    table = pd.DataFrame(columns, pd.Index(["a", "b", "c", "d"], name="eid"))
    cohort = folder.ingest(VIEW, "fields = [31]\ninstance = 2\n" + write(folder, table, keys))
    assert list(cohort.data_vars) == ["31-0.0", "entry_age", "dementia", "dementia_time", "death", "death_time"]
    np.testing.assert_allclose(cohort["entry_age"], 64)
    np.testing.assert_array_equal(cohort["dementia"], [1, 0, np.nan, np.nan])
    np.testing.assert_allclose(cohort["dementia_time"], [68, 66, np.nan, np.nan], atol=0.003)
    np.testing.assert_allclose(cohort["death_time"], [70, 66, 70, 70], atol=0.003)
    follow_up = from_cohort(cohort).history.follow_up
    assert follow_up["dementia"].left_out == {"diagnosed at an unknown date": 2}
    assert (follow_up["dementia"].entry, follow_up["death"].deaths_censored) == ("entry_age", None)


def test_a_date_of_diagnosis_is_no_feature(folder):
    table = DATES.map(lambda text: excel_days(datetime.datetime.fromisoformat(text)), na_action="ignore")
    (error,) = folder.check('table = "subjects.csv"\ncolumns = ["visit", "gp"]', write(folder, table)).errors
    assert "'gp' among the features is a date in [follow_up]" in error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("death =", "deaht =", "Did you mean 'death'?"),
        ('"hospital"', '"clinic"', "no column 'clinic', which 'ill' names"),
        ("2020-12-31", '"31/12/2020"', "Write it as year, month and day"),
        ("ill =", "gp =", "makes the variable 'gp', which the table has too"),
        ('end = [2020-12-31, "lost"]', "", "needs the key 'end'"),
    ],
)
def test_a_faulty_section_gets_one_message(folder, old, new, message):
    (error,) = folder.check(VIEW, write(folder, DATES, KEYS.replace(old, new))).errors
    assert message in error
