"""Runs all the checks side by side. One that the user has no right to make is skipped, and says so."""

import asyncio

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError, Unreachable
from admission.cluster.preflight import INSTALL, preflight
from tidegate.operations.doctor import admission, controllers, kinds, observing, policies
from tidegate.operations.doctor.findings import Finding, Findings, Verdict
from tidegate.operations.doctor.reinstall import how_to_reinstall


async def check_up(api: Api, namespace: str) -> dict[str, list[Finding]]:
    checks = await _run_checks(api, namespace)
    for findings in checks.values():
        for index, finding in enumerate(findings):
            if finding.fix and INSTALL in finding.fix:
                fix = finding.fix.replace(INSTALL, await how_to_reinstall(api))
                findings[index] = finding._replace(fix=fix)
    return checks


async def _run_checks(api: Api, namespace: str) -> dict[str, list[Finding]]:
    try:
        await preflight(api)
    except (ApiError, Unreachable):
        raise
    except ClusterError as error:  # Nothing else can work without the CRDs.
        problem, _, fix = str(error).rpartition("; ")
        return {"CRDs": [Finding(Verdict.FAIL, problem, fix)]}
    checks = _of_an_observer(api) if await observing.only_observes(api) else _of_the_whole(api, namespace)
    found = await asyncio.gather(*map(_collect, checks.values()))
    return dict(zip(checks, found, strict=True))


def _of_an_observer(api: Api) -> dict[str, Findings]:
    return {
        "CRDs": kinds.served(api),
        "mode": observing.governs_nothing(api),
        "leader": controllers.leader(api),
    }


def _of_the_whole(api: Api, namespace: str) -> dict[str, Findings]:
    return {
        "CRDs": kinds.served(api),
        "mpi-operator": controllers.operator(api),
        "webhooks": admission.webhooks(api, namespace),
        "certificate": admission.certificate(api),
        "leader": controllers.leader(api),
        "policies": policies.policies(api),
        "namespaces": policies.default_queues(api),
        "jobs": controllers.jobs(api),
        "labels": kinds.idle_labels(api),
    }


async def _collect(check: Findings) -> list[Finding]:
    findings: list[Finding] = []
    try:
        async for finding in check:
            findings.append(finding)
    except ClusterError as error:
        if isinstance(error, ApiError) and error.status == 403:
            findings.append(Finding(Verdict.SKIP, error.message.rpartition("is forbidden: ")[2]))
        else:
            findings.append(Finding(Verdict.FAIL, str(error), "check the API server, and try again"))
    return findings
