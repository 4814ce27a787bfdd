"""A trace as people save it reads as the clean one does; what cannot be read is named by row and column."""

import pytest

from admission.model.errors import InvalidField
from tidegate.simulator.reading import read_trace

HEADER = "name,submit_seconds,gpus,min_gpus,max_gpus,run_seconds\n"
CLEAN = HEADER + "résumé,0,4,2,8,2:1900.5 4:1000 8:600\nb,1250.5,1,,,90\n"
JOBS = [
    ("résumé", 0, 4, 2, 8, ((2, 1900.5), (4, 1000), (8, 600))),
    ("b", 1250.5, 1, 1, 1, ((1, 90),)),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text):
    jobs = read_trace(text if isinstance(text, bytes) else text.encode()).jobs
    return [(job.name, job.submit, job.gpus, job.min_gpus, job.max_gpus, job.curve) for job in jobs]


def refusal(text):
    with pytest.raises(InvalidField) as caught:
        read(text)
    return str(caught.value)


def each_line(change):
    return "\n".join(map(change, CLEAN.splitlines()))


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header in other case": CLEAN.replace(HEADER, "Name,Submit Seconds,GPUs,MIN_GPUS,max-gpus,RunSeconds\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "a title": "GPUs, by name; March\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "comments": CLEAN.replace("\nb", "\n# short ones, from Monday\nb"),
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "the header again": CLEAN.replace("\nb", f"\n{HEADER}b"),
    "all quoted": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "trailing commas": each_line(lambda line: line + ",,"),
    "columns reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "pandas' index": "," + CLEAN.replace("\n", "\n7,", 2),
    "whole numbers as floats": CLEAN.replace(",4,2,8,", ",4.0,2.0,8.0,"),
    "missing values spelled out": CLEAN.replace(",,,", ",NA,NULL,"),
    "decimal commas": GERMAN,
    "grouping points": GERMAN.replace("1250", "1.250").replace("1000", "1.000"),
    "grouping commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "an exponent": CLEAN.replace("1250.5", "1.2505E+03"),
    "pairs in any order": CLEAN.replace("2:1900.5 4:1000 8:600", '"8: 600, 2: 1900.5; 4:1000"'),
    "all at once": ("Jobs;;;\n\n" + GERMAN.replace("gpus", "GPUs")).replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_trace_as_people_save_it(text):
    assert read(text) == JOBS


@pytest.mark.parametrize(
    ("row", "column", "problem"),
    [
        (",0,1,,,5", "name", "is empty"),
        ("a\x1b[2J,0,1,,,5", "name", "control character"),
        ("a,-1,1,,,5", "submit_seconds", "is negative"),
        ("a,2024-01-02,1,,,5", "submit_seconds", "is a date, unlike those above"),
        ("a,NA,1,,,5", "submit_seconds", "is empty"),
        ('a,"1,234",1,,,5', "submit_seconds", "is ambiguous; write 1234 or 1.2340"),
        ("a,1e99,1,,,5", "submit_seconds", "is too large"),
        ("a,0,-1,,,5", "gpus", "write 1 or more"),
        ("a,0,1.5,,,5", "gpus", "has a fraction"),
        ("a,0,999999999,,,5", "gpus", "workers that a job may have"),
        ("a,0,2,3,4,5", "min_gpus", "3 is above gpus, 2"),
        ("a,0,2,1,1,5", "max_gpus", "1 is below gpus, 2"),
        ("a,0,1,,,-5", "run_seconds", "is not a run time"),
        ("a,0,1,,,inf", "run_seconds", "is not a number"),
        ("a,0,1,,,5 min", "run_seconds", "without a unit"),
        ("a,0,1,,,01:30", "run_seconds", "looks like a clock's time"),
        ("a,0,1,,,1:05", "run_seconds", "looks like a clock's time"),
        ("a,0,1,,,1:75:00", "run_seconds", "is not SIZE:SECONDS"),
        ("a,0,1,,,0:50 1:5", "run_seconds", "is not SIZE:SECONDS"),
        ("a,0,1,,,1:5 1:6", "run_seconds", "size 1 has two times"),
        ("a,0,2,1,4,1:9 2:5", "run_seconds", "has no time for 4 GPUs"),
        ("a,0,2,1,4,2:9 4:5", "run_seconds", "has no time for 1 GPU;"),
        ("a,0,1,,,1,5", "7", "has no heading"),
        ('"a,0,1,,,5\nb,0,1,,,5', "1", "a quote is left open"),
    ],
)
def test_a_bad_cell_is_named_by_its_row_and_column(row, column, problem):
    message = refusal(f"{HEADER}first,0,1,,,5\n\n{row}\n")
    assert message.startswith(f"row 4, column {column}: ") and problem in message
    assert message.isprintable()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "row 1: there is no header"),
        ("a,0,1,5\n", "row 1: there is no header"),
        (HEADER, "the file: has a header but no jobs"),
        (b"PK\3\4\0\0", "the file: is not plain text"),
        ("Title\nname,gpus,run_seconds\n", "row 2, column submit_seconds: is missing"),
        (HEADER.replace("min_gpus", "GPUs"), "row 1, column gpus: appears twice"),
        (
            HEADER.replace("max_gpus", "max_gpu"),
            "row 1, column 'max_gpu': is not a known column; write max_gpus",
        ),
        (
            "name;submit_seconds;gpus;run_seconds\na;1.234;1;5",
            "row 2, column submit_seconds: '1.234' is ambiguous",
        ),
        (
            f"gpus_per_worker,{HEADER}4,a,0,6,,,5",
            "row 2, column gpus: 6 is not a multiple of gpus_per_worker",
        ),
    ],
)
def test_a_bad_file(text, message):
    assert refusal(text).startswith(message)


@pytest.mark.parametrize("name", ["训练 1", "\U0001f468\u200d\U0001f3a8", "#7", "NA", "007"])
def test_a_name_is_kept_as_written(name):
    assert read(f"{HEADER}{name},0,1,,,5")[0][0] == name


def test_a_queue_is_the_same_in_any_letter_case():
    trace = read_trace(f"queue,{HEADER}Nlp,a,0,1,,,5\nNLP,b,0,1,,,5\n\uff4elp,c,0,1,,,5".encode())
    assert [job.queue for job in trace.jobs] == ["Nlp"] * 3


def test_a_range_is_narrowed_to_whole_workers():
    [(_, _, _, low, high, _)] = read(f"gpus_per_worker,{HEADER}4,a,0,8,1,15,5")
    assert (low, high) == (4, 12)
