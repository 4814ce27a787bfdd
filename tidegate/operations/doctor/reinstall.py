"""How to apply the manifests again without changing the install, as far as the cluster shows its options."""

import shlex

from admission.cluster.api import Api
from admission.cluster.errors import ClusterError
from admission.cluster.preflight import INSTALL
from admission.cluster.resources import DEPLOYMENTS, POD_MONITORS, WEBHOOK_CONFIGURATIONS
from admission.model.keys import NAMESPACE, Json
from admission.model.metadata import annotations_of
from tidegate.install import WEBHOOK_URL, objects
from tidegate.kubectl import find, list_if_allowed
from webhooks.serving.rotation import CONFIGURATION

CERT_MANAGER_ANNOTATION = "cert-manager.io/inject-ca-from"
_OURS = "app.kubernetes.io/name=tidegate"
# What overlays change, and the API server leaves as written.
_POD_FIELDS = ("nodeSelector", "affinity", "tolerations", "imagePullSecrets", "hostNetwork")
_CONTAINER_FIELDS = ("args", "env", "envFrom", "resources")


async def how_to_reinstall(api: Api) -> str:
    try:
        deployments = await api.list(DEPLOYMENTS, NAMESPACE, labels=_OURS)
        configuration = await find(api, WEBHOOK_CONFIGURATIONS, CONFIGURATION)
        monitors = await list_if_allowed(api, POD_MONITORS, NAMESPACE, labels=_OURS)
    except ClusterError:
        return INSTALL
    return advice(deployments, configuration, monitoring=bool(monitors))


def advice(deployments: list[Json], configuration: Json | None, monitoring: bool) -> str:
    containers = [each["spec"]["template"]["spec"]["containers"][0] for each in deployments]
    images = {container["image"] for container in containers}
    if len(images) != 1:
        return INSTALL
    [image] = images
    if release := annotations_of(deployments[0]).get("meta.helm.sh/release-name"):
        namespace = annotations_of(deployments[0]).get("meta.helm.sh/release-namespace", NAMESPACE)
        return (
            f"run `helm upgrade {shlex.quote(release)} manifests -n {shlex.quote(namespace)} --reuse-values`"
        )
    own_certificate = any(word.startswith("--cert-dir") for c in containers for word in c.get("args", ()))
    if own_certificate or (configuration and CERT_MANAGER_ANNOTATION in annotations_of(configuration)):
        return (
            "run `kubectl apply --server-side -k` on your overlay, which keeps cert-manager's certificate "
            f"(or your own) and the image {image}"
        )

    words, caveat = ["tidegate", "manifests", "--image", image], ""
    if hooks := (configuration or {}).get("webhooks"):
        url = hooks[0]["clientConfig"].get("url", "").rpartition("/")[0]
    elif not (url := annotations_of(deployments[0]).get(WEBHOOK_URL, "")):
        caveat = ", with your --webhook-url if you gave one"
    words += ["--webhook-url", url] if url else []
    words += ["--monitoring"] if monitoring else []
    command = f"`{shlex.join(words)} | kubectl apply --server-side -f -`{caveat}"
    if changed := _changed_settings(deployments):
        return (
            f"apply your overlay, since this version's manifests would change the Deployments' "
            f"{', '.join(changed)} (if you have none, run the installed version's {command})"
        )
    return f"run {command} (if you installed from an overlay, apply that instead)"


def _changed_settings(deployments: list[Json]) -> list[str]:
    stock = {each["metadata"]["name"]: _settings(each) for each in objects() if each["kind"] == "Deployment"}
    return sorted(
        {
            field
            for each in deployments
            for field, value in _settings(each).items()
            if value != stock.get(each["metadata"]["name"], {}).get(field)
        }
    )


def _settings(deployment: Json) -> Json:
    pod = deployment["spec"]["template"]["spec"]
    return (
        {"replicas": deployment["spec"].get("replicas")}
        | {field: pod.get(field) for field in _POD_FIELDS}
        | {field: pod["containers"][0].get(field) for field in _CONTAINER_FIELDS}
    )
