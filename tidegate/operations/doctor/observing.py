"""Checks of an install that only observes."""

from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.resources import DEPLOYMENTS, WEBHOOK_CONFIGURATIONS
from admission.model.keys import NAMESPACE
from admission.model.words import counted
from tidegate.install import OBSERVE
from tidegate.kubectl import find
from tidegate.naming import select_jobs
from tidegate.operations.doctor.findings import Finding, Findings, Verdict
from webhooks.serving.rotation import CONFIGURATION


async def only_observes(api: Api) -> bool:
    try:
        deployment = await api.get(DEPLOYMENTS, "tidegate-controller", NAMESPACE)
    except ApiError:
        return False
    return OBSERVE in deployment["spec"]["template"]["spec"]["containers"][0].get("args", ())


async def governs_nothing(api: Api) -> Findings:
    """What a full install has left behind would wait for ever."""
    fix = "apply the full install again, or run `tidegate release --all` and uninstall that first"
    if await find(api, WEBHOOK_CONFIGURATIONS, CONFIGURATION):
        yield Finding(Verdict.FAIL, "the controller only observes, but webhooks still hold jobs back", fix)
    elif jobs := await select_jobs(api, None):
        problem = f"the controller only observes, and has left {counted(len(jobs), 'managed job')}"
        yield Finding(Verdict.FAIL, problem, "run `tidegate release --all`")
    else:
        yield Finding(Verdict.OK, "Tidegate only observes: it records usage, and queues nothing")
