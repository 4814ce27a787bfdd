"""Whether the webhooks answer the API server, and whether their certificate will go on being accepted."""

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.preflight import INSTALL
from admission.cluster.resources import (
    BATCH_JOBS,
    MPIJOBS,
    NAMESPACES,
    PODS,
    SECRETS,
    WEBHOOK_CONFIGURATIONS,
    Resource,
)
from admission.kinds.batch.job import BATCH_JOB
from admission.kinds.mpijob.adapter import MPIJOB
from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import annotations_of, labels_of
from tidegate.kubectl import find, list_if_allowed
from tidegate.operations.doctor.findings import Finding, Findings, Verdict, read_logs
from tidegate.operations.doctor.reinstall import CERT_MANAGER_ANNOTATION
from webhooks.serving.certificates import KeyPair, read_bundle
from webhooks.serving.rotation import CONFIGURATION, SECRET

PROBE = "tidegate-doctor"
CERT_MANAGER_SECRET = "tidegate-webhooks-serving"
EXPIRY_WARNING = timedelta(days=14)

# It passes the restricted Pod Security level, and asks for enough to pass a ResourceQuota.
_POD_SPEC = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "probe",
            "image": "probe",
            "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
}


class _DryRun(Resource):
    """An object created as this kind goes through admission, and is not stored."""

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        return f"{super().path(namespace, name)}?dryRun=All"


_SPECS: dict[Resource, Json] = {
    MPIJOBS: {
        "mpiReplicaSpecs": {role: {"replicas": 1, "template": {"spec": _POD_SPEC}} for role in MPIJOB.roles}
    },
    BATCH_JOBS: {"template": {"spec": _POD_SPEC | {"restartPolicy": "Never"}}},
    PODS: _POD_SPEC,
}


def _is_queued(job: Json) -> bool:
    return keys.STATE in labels_of(job)


def _is_gated(pod: Json) -> bool:
    return {"name": keys.GATE} in pod["spec"].get("schedulingGates", ())


async def webhooks(api: Api, namespace: str) -> Findings:
    has_mpijobs, queued = await api.discover(MPIJOBS), {keys.QUEUE: PROBE}
    if has_mpijobs:
        yield await _probe(api, "mpijobs", MPIJOBS, namespace, queued, _is_queued)
        labels = {keys.MANAGED: "true", keys.JOB_NAME: PROBE, keys.JOB_ROLE: "launcher"}
        yield await _probe(api, "pods", PODS, namespace, labels, _is_gated)
    if namespace not in keys.SYSTEM_NAMESPACES:
        yield await _probe(api, "jobs", BATCH_JOBS, namespace, queued, _is_queued)
        yield await _probe(api, "plain-pods", PODS, namespace, queued, _is_queued)
        labels = {keys.MEMBER_OF: BATCH_JOB.name, BATCH_JOB.name_label: PROBE}
        yield await _probe(api, "members", PODS, namespace, labels, _is_gated)
    namespaces = await list_if_allowed(api, NAMESPACES, labels=keys.DEFAULT_QUEUE) or []
    defaulting = {
        each["metadata"]["name"]: labels_of(each)
        for each in namespaces
        if labels_of(each)[keys.DEFAULT_QUEUE]
    }
    for name in list(defaulting)[:has_mpijobs]:
        yield await _probe(api, "mpijobs-default-queue", MPIJOBS, name, {}, _is_queued)
    taking_all = (name for name, labels in defaulting.items() if labels.get(keys.ALL_KINDS) == "true")
    for name in [name for name in taking_all if name not in keys.SYSTEM_NAMESPACES][:1]:
        yield await _probe(api, "all-kinds", BATCH_JOBS, name, {}, _is_queued)


async def _probe(
    api: Api, path: str, kind: Resource, namespace: str, labels: Json, acted: Callable[[Json], bool]
) -> Finding:
    item = {"metadata": {"name": PROBE, "namespace": namespace, "labels": labels}, "spec": _SPECS[kind]}
    try:
        stored = await api.create(_DryRun(kind.api_version, kind.kind, kind.plural), item)
    except ApiError as error:
        if '.tidegate.io"' not in error.message:
            fix = "try a namespace where you may create one, with -n"
            return Finding(Verdict.SKIP, f"/{path}: a dry-run {kind.kind} was refused: {error.message}", fix)
        cause = error.message.rpartition("failed to call webhook: ")[2]
        return Finding(Verdict.FAIL, f"/{path} does not answer: {cause}", fix_for(cause))
    if not acted(stored):
        fix = f"{INSTALL}; to undo an edit of the webhook configuration, add --force-conflicts"
        return Finding(Verdict.FAIL, f"/{path} was not called for a dry-run {kind.kind}", fix)
    return Finding(Verdict.OK, f"/{path} answered a dry-run {kind.kind}")


def fix_for(cause: str) -> str:
    """From the API server's words for a failed call. They quote the URL, which ends in `?timeout=10s`."""
    words = re.sub('"[^"]*"', "", cause).lower()
    if "x509" in words or "certificate" in words:
        return f"the API server does not trust the certificate; {read_logs('webhooks')}"
    if "deadline exceeded" in words or "timeout" in words:
        return f"let the API server reach port 9443 in {keys.NAMESPACE} (firewall, NetworkPolicy)"
    return read_logs("webhooks")


async def certificate(api: Api) -> Findings:
    configuration = await find(api, WEBHOOK_CONFIGURATIONS, CONFIGURATION)
    if not configuration or not configuration.get("webhooks"):
        yield Finding(Verdict.FAIL, f"there is no MutatingWebhookConfiguration {CONFIGURATION}", INSTALL)
        return
    if CERT_MANAGER_ANNOTATION in annotations_of(configuration):
        name, fix = CERT_MANAGER_SECRET, f"see `kubectl describe certificates -n {keys.NAMESPACE}`"
    else:
        name, fix = SECRET, f"a running webhook server mends this itself; {read_logs('webhooks')}"
    hooks = configuration["webhooks"]
    bundles = {
        hook["name"]: read_bundle(b64decode(hook["clientConfig"].get("caBundle", ""))) for hook in hooks
    }
    if empty := [hook for hook, bundle in bundles.items() if not bundle]:
        yield Finding(Verdict.FAIL, f"no usable caBundle on {', '.join(empty)}", fix)
        return
    data = (await find(api, SECRETS, name, keys.NAMESPACE) or {}).get("data") or {}
    try:
        pair = KeyPair.parse(b64decode(data["tls.crt"]), b64decode(data["tls.key"]))
    except (KeyError, ValueError):
        yield Finding(Verdict.FAIL, f"Secret {name} holds no certificate with its key", fix)
        return
    left, day = pair.expires - datetime.now(UTC), f"{pair.expires:%Y-%m-%d}"
    if left <= timedelta(0):
        yield Finding(Verdict.FAIL, f"expired on {day}", fix)
    elif strangers := [hook for hook, bundle in bundles.items() if not pair.signer(bundle)]:
        yield Finding(Verdict.FAIL, f"not signed by the caBundle of {', '.join(strangers)}", fix)
    elif left < EXPIRY_WARNING:
        yield Finding(Verdict.WARN, f"expires on {day}, and should have been renewed by now", fix)
    else:
        yield Finding(Verdict.OK, f"valid until {day}, and signed by the caBundle")
