"""What a report is asked, and how it is written out."""

import csv
import io
from datetime import UTC, date, datetime, timedelta

import pytest

from reach_fabric import Rejected
from reach_fabric.fabric.reports.cells import to_csv
from reach_fabric.fabric.reports.request import request_for
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.reports import Column, Report

NOW = datetime(2030, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("option", "given", "meant"),
    [
        ("since", "", "2030-02-08T12:00"),
        ("since", " 2 Days ", "2030-03-08T12:00"),
        ("since", "90min", "2030-03-10T10:30"),
        ("since", timedelta(hours=1), "2030-03-10T11:00"),
        ("since", "today", "2030-03-10T00:00"),
        ("since", "2030-03-01", "2030-03-01T00:00"),
        ("since", "2030-03-01 09:00+01:00", "2030-03-01T08:00"),
        ("since", "2030-03-01t09:00z", "2030-03-01T09:00"),
        ("since", "0001-01-01", "1970-01-01T00:00"),
        ("until", "yesterday", "2030-03-10T00:00"),
        ("until", date(2030, 3, 1), "2030-03-02T00:00"),
        ("until", datetime(2030, 3, 1), "2030-03-01T00:00"),
    ],
)
def test_times_as_they_are_typed(option, given, meant):
    request = request_for("funnel", {option: given}, NOW, Limits())
    assert getattr(request, option) == datetime.fromisoformat(meant + "Z")


@pytest.mark.parametrize(
    ("name", "query", "cause"),
    [
        ("funel", {}, "Did you mean 'funnel'"),
        ("funnel", {"chanel": "x"}, "Did you mean 'channel'"),
        ("funnel", {"by": "templates"}, "Did you mean 'template'"),
        ("funnel", {"by": "day,hour"}, "only one of day and hour"),
        ("funnel", {"metric": "opened"}, "funnel has no metric"),
        ("funnel", {"since": "1d", "until": "2d"}, "must be before"),
        ("funnel", {"limit": 0}, "limit must be"),
        ("funnel", {"person": "\ud800"}, "not valid Unicode"),
        ("tasks", {"channel": "mail"}, "tasks has no filter 'channel'"),
        ("experiments", {"by": "day"}, "cannot be grouped"),
        ("person", {}, "needs a person"),
        *(
            ("funnel", {"until": t}, "until must be a span")
            for t in ("3m", "01/02/2030", "999999w", "9999-12-31", 7)
        ),
    ],
)
def test_a_bad_request_names_its_cause(name, query, cause):
    with pytest.raises(Rejected, match=cause):
        request_for(name, query, NOW, Limits())


def written(kind, cells):
    columns = Column(name="a", title="a", kind=kind), Column(name="b", title="b", kind="count")
    rows = [{"a": cell, "b": 1} for cell in cells]
    return to_csv(Report(name="r", title="r", since=NOW, until=NOW, columns=columns, rows=rows))


def cells_in(file, separator=","):
    return list(csv.reader(io.StringIO(file.decode("utf-8-sig"), newline=""), delimiter=separator))[1:]


@pytest.mark.parametrize("separator", ",;\t")
def test_no_text_becomes_a_formula_whatever_the_spreadsheets_separator(separator):
    leads = ["", " ", "\t", "\r", "x;", "x,", "x\t", "x\n", 'x;"', '";', "x; "]
    file = written("text", [f"{lead}{sign}1+1" for lead in leads for sign in "=+-@\uff1d"])
    cells = [cell.strip() for row in cells_in(file, separator) for cell in row]
    assert len(cells) > 50
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\uff1d"))]


def test_other_text_and_numbers_come_back_as_they_were():
    texts = ["订单", 'a "b", c', "a-b=c", "two\nlines"]
    assert written("text", texts).startswith(b"\xef\xbb\xbfa,b\r\n")
    assert [row[0] for row in cells_in(written("text", texts))] == texts
    assert [row[0] for row in cells_in(written("amount", [-2.5, 0.00001, 100.0, None]))] == [
        "-2.5",
        "0.00001",
        "100",
        "",
    ]
