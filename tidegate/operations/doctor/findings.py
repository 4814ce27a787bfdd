"""What a check comes back with."""

from collections.abc import AsyncIterator
from enum import StrEnum
from typing import NamedTuple

from admission.model.keys import NAMESPACE


class Verdict(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "FAIL"
    SKIP = "skip"


class Finding(NamedTuple):
    verdict: Verdict
    message: str
    fix: str | None = None


Findings = AsyncIterator[Finding]


def read_logs(component: str) -> str:
    selector = f"-n {NAMESPACE} -l app.kubernetes.io/component={component}"
    return f"see `kubectl get pods {selector}` and `kubectl logs {selector}`"
