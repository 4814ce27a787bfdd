"""Periods, CSV and the queue tree."""

import csv
import io
import json

import numpy as np
import pytest

from tidegate.periods import parse_period_end
from tidegate.reports.history.columns import Coded, numbered
from tidegate.reports.usage import as_tree
from tidegate.spreadsheet import to_csv, without_guard
from tidegate.terminal import print_json_list

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z


@pytest.mark.parametrize(
    ("text", "hours_ago"),
    [
        *[("7d", 168), ("1w", 168), ("1.5d", 36), ("1d12h", 36), ("90m", 1.5), (" 2D ", 48)],
        *[
            ("2027-01-15", 8),
            ("2027-01", 14 * 24 + 8),
            ("2027-01-15T08:00:00+01:00", 1),
            ("2027-01-15 06:00", 2),
        ],
    ],
)
def test_a_period_ends_some_time_ago_or_at_a_date(text, hours_ago):
    assert parse_period_end(text, NOW) == NOW - 3600 * hours_ago


@pytest.mark.parametrize("text", ["", "7", "-1d", "week", "2027-13-01", "d", "1e9d", "1M", "7d\n1"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="is not a time; write how long ago, as 7d"):
        parse_period_end(text, NOW)


def through_csv(name):
    [_, [cell, number]] = csv.reader(io.StringIO(to_csv({"name": [name], "hours": [-1.5]})))
    assert number == "-1.5"
    return cell


@pytest.mark.parametrize(
    "name",
    [
        "=1+1",
        "+x",
        "-x",
        "@x",
        " =x",
        "\uff1dx",
        "'x",
        "007",
        "1e5",
        "2027-01-12",
        "mar-1",
        "1-sep",
        "TRUE",
        "1/2",
    ],
)
def test_what_a_spreadsheet_would_misread_stays_text(name):
    assert through_csv(name) == f"'{name}" and without_guard(through_csv(name)) == name


@pytest.mark.parametrize("name", ["ann@example.com", "3d-vision", "marketing", 'a,"b', "o'neil", "ns/job-1"])
def test_other_names_are_unchanged(name):
    assert through_csv(name) == name


def test_no_formula_hides_behind_a_line_break_a_tab_or_a_semicolon():
    assert [through_csv(each) for each in ("\t=x", "a\n=x", "a;=x")] == ["\\t=x", "a\\n=x", "a;'=x"]


def test_the_tree_has_every_queue_once_even_those_in_a_cycle():
    parents = {"b": "top", "a": "top", "top": None, "a1": "a", "b1": "b", "x": "y", "y": "x", "lost": "gone"}
    drawn = as_tree([{"name": name, "parent": parent} for name, parent in parents.items()])
    lines = ["lost", "top", "├─ a", "│  └─ a1", "└─ b", "   └─ b1", "x", "y"]
    assert [lead + queue["name"] for lead, queue in drawn] == lines


@pytest.mark.parametrize("count", [0, 1, 1000, 2500])
def test_a_list_that_is_printed_in_parts_is_one_document(count, capsys):
    rows = [{"name": "\x9b" if number == 1500 else f"j{number}", "hours": 1.5} for number in range(count)]
    print_json_list(iter(rows))
    assert capsys.readouterr().out == json.dumps(rows, indent=2) + "\n"


def test_rows_are_told_apart_when_their_columns_have_too_many_combinations_for_one_number():
    assert numbered(Coded.of("abcb"), *[np.full(4, 2**22 - 1)] * 3).tolist() == [0, 1, 2, 1]
