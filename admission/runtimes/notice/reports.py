"""The line in which a pod reports its job's progress. lib/tidegate_notice.py writes it.

tidegate: progress 0.4213 rate 0.00013 processes 8
"""

import re

from admission.model.progress import Report

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,2})?)"
_LINE = re.compile(rf"tidegate: progress {_NUMBER} rate {_NUMBER} processes ([0-9]{{1,7}})\b")


def report_in(probe_output: str) -> Report | None:
    found = _LINE.search(probe_output)
    return Report(min(1.0, float(found[1])), float(found[2]), int(found[3])) if found else None
