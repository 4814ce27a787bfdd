"""The install on a real API server: re-applying it, its rights, and what reaches a webhook."""

import base64

import pytest
import yaml

from admission.model import keys
from sandbox.client import ApiError
from tidegate import install

CONTROLLER = keys.CONTROLLER_ACCOUNT
WEBHOOKS = f"system:serviceaccount:{keys.NAMESPACE}:tidegate-webhooks"


def by_name(objects):
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}


def kustomized(box, directory):
    return by_name(yaml.safe_load_all(box.kubectl("kustomize", install.MANIFESTS / directory).stdout))


def test_kustomize_builds_what_the_command_prints(installed):
    def printed(monitoring):
        return by_name(yaml.safe_load_all(install.to_yaml(install.objects(monitoring=monitoring))))

    assert kustomized(installed, ".") == printed(False)
    assert kustomized(installed, ".") | kustomized(installed, "monitoring") == printed(True)


def test_the_first_apply_warns_of_nothing(installed):
    assert installed.first_apply.stderr == ""


@pytest.mark.parametrize("how", [["--server-side"], ["--server-side", "--force-conflicts"], []], ids=str)
def test_applying_again_keeps_the_certificate(installed, how):
    api, pem = installed.api, base64.b64encode(installed.control_plane.ca_file.read_bytes()).decode()
    secret = api.get("secrets", "tidegate-webhooks-tls", keys.NAMESPACE)
    api.replace(secret | {"data": {"tls.crt": pem}})
    numbers = range(len(api.get("mutatingwebhookconfigurations", "tidegate")["webhooks"]))
    bundles = [{"op": "add", "path": f"/webhooks/{n}/clientConfig/caBundle", "value": pem} for n in numbers]
    api.patch("mutatingwebhookconfigurations", "tidegate", bundles)

    installed.kubectl("apply", *how, "-f", "-", stdin=installed.manifests)

    assert api.get("secrets", "tidegate-webhooks-tls", keys.NAMESPACE)["data"] == {"tls.crt": pem}
    webhooks = api.get("mutatingwebhookconfigurations", "tidegate")["webhooks"]
    assert [webhook["clientConfig"]["caBundle"] for webhook in webhooks] == [pem] * len(numbers)


@pytest.mark.parametrize("directory", [".", "cert-manager"])
@pytest.mark.parametrize("name", ["tidegate-controller", "tidegate-webhooks"])
def test_the_pods_pass_the_restricted_level(installed, directory, name):
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        **kustomized(installed, directory)["Deployment", name]["spec"]["template"],
    }
    pod["metadata"] |= {"name": name, "namespace": keys.NAMESPACE}
    assert installed.api.create(pod, dryRun="All", fieldValidation="Strict")["spec"]["priority"] == 10**9

    del pod["spec"]["securityContext"]
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        installed.api.create(pod, dryRun="All")


def test_with_cert_manager_the_webhooks_read_its_secret_and_may_write_nothing(installed):
    overlay = kustomized(installed, "cert-manager")
    pod = overlay["Deployment", "tidegate-webhooks"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    directory = container["args"][container["args"].index("--cert-dir") + 1]
    (mounted,) = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == directory)
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mounted)
    certificate = overlay["Certificate", "tidegate-webhooks"]["spec"]
    assert volume["secret"]["secretName"] == certificate["secretName"]

    configuration = overlay["MutatingWebhookConfiguration", "tidegate"]
    assert configuration["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
    service = configuration["webhooks"][0]["clientConfig"]["service"]
    assert certificate["dnsNames"] == [f"{service['name']}.{service['namespace']}.svc"]
    _, authority = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].split("/")
    issuer = overlay["Issuer", certificate["issuerRef"]["name"]]
    assert overlay["Certificate", authority]["spec"]["secretName"] == issuer["spec"]["ca"]["secretName"]

    assert ("Role", "tidegate-webhooks") not in overlay
    rules = overlay["ClusterRole", "tidegate-webhooks"]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get"}


def may(box, user, request):
    """A request is `VERB RESOURCE[.GROUP][/SUBRESOURCE] [NAMESPACE/NAME]`."""
    verb, resource, where = [*request.split(), "/"][:3]
    resource, _, subresource = resource.partition("/")
    resource, _, group = resource.partition(".")
    namespace, name = where.split("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    attributes |= {"namespace": namespace, "name": name}
    review = {"spec": {"user": user, "groups": ["system:authenticated"], "resourceAttributes": attributes}}
    return box.api.request("POST", box.api.path("subjectaccessreviews"), review)["status"]["allowed"]


def bind(box, user, role, namespace=None):
    scope = ["rolebinding", "-n", namespace] if namespace else ["clusterrolebinding"]
    box.kubectl("create", *scope, user, f"--clusterrole={role}", f"--user={user}")


LEASES = "leases.coordination.k8s.io"
CONFIGURATIONS = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
MPIJOBS, QUEUES = "mpijobs.kubeflow.org", "queuepolicies.tidegate.io"
# user, (role, namespace) to bind, allowed, denied
RIGHTS = [
    (CONTROLLER, None,
     ["watch nodes", "delete pods a/b", f"patch {MPIJOBS} a/b", f"patch {QUEUES}/status /q",
      f"update {LEASES} tidegate-system/tidegate-controller", "patch workloads.kueue.x-k8s.io/status a/b"],
     ["get secrets tidegate-system/tidegate-webhooks-tls", "list configmaps",
      "create pods/exec a/b", "create pods/binding a/b", "delete nodes /n",
      f"create {MPIJOBS} a/", f"delete {MPIJOBS} a/b",
      f"patch {QUEUES} /q", f"update {LEASES} tidegate-system/other", f"create {LEASES} kube-system/",
      f"patch {CONFIGURATIONS} /tidegate", "patch clusterqueues.kueue.x-k8s.io /q"]),
    (WEBHOOKS, None,
     ["get namespaces /a", f"get {MPIJOBS} a/b", "update secrets tidegate-system/tidegate-webhooks-tls",
      f"patch {CONFIGURATIONS} /tidegate", f"watch {CONFIGURATIONS} /tidegate"],
     ["get secrets tidegate-system/other", "list secrets tidegate-system/", "create secrets tidegate-system/",
      "get secrets a/tidegate-webhooks-tls", f"patch {CONFIGURATIONS} /other", f"list {CONFIGURATIONS}",
      f"patch {MPIJOBS} a/b", "get pods a/b"]),
    ("viewer", ("view", None), [f"list {QUEUES}", "list capacitypools.tidegate.io", f"list {MPIJOBS}"],
     [f"patch {QUEUES} /q", f"patch {MPIJOBS} a/b"]),
    ("member", ("edit", "default"), [f"get {MPIJOBS} default/a"],
     [f"get {MPIJOBS} other/a", f"list {QUEUES}", f"release {MPIJOBS} default/a"]),
    ("reader", ("tidegate-queue-reader", None),
     [f"list {QUEUES}"], [f"list {MPIJOBS}", f"delete {QUEUES} /q"]),
    ("on-call", ("tidegate-release", None),
     [f"release {MPIJOBS} a/b", "patch pods a/b", "delete jobs.batch a/b"],
     [f"delete {MPIJOBS} a/b", "create pods a/", "get secrets a/b"]),
]  # fmt: skip


@pytest.mark.parametrize(("user", "binding", "allowed", "denied"), RIGHTS, ids=[row[0] for row in RIGHTS])
def test_rights(installed, user, binding, allowed, denied):
    if binding:
        bind(installed, user, *binding)
    installed.wait_for(lambda: all(may(installed, user, request) for request in allowed))
    assert [request for request in denied if may(installed, user, request)] == []


def mpijob(name, namespace="default", **metadata):
    job = yaml.safe_load((install.MANIFESTS / "examples" / "rigid-mpirun.yaml").read_text())
    return job | {"metadata": {"name": name, "namespace": namespace, **metadata}}


def pod(labels):
    spec = {"containers": [{"name": "c", "image": "c"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": labels}, "spec": spec}


def test_the_controller_may_create_a_pod_only_as_a_dry_run(installed):
    def create(**query):
        path, headers = installed.api.path("pods", None, "default"), {"Impersonate-User": CONTROLLER}
        return installed.api.request("POST", path, pod({}), headers, **query)

    def refused():
        try:
            create()
        except ApiError as error:
            return "only as a dry run" in error.message
        installed.api.delete("pods", "p")  # The API server has yet to load the policy.

    installed.wait_for(refused)
    assert create(dryRun="All")["metadata"]["name"] == "p"


def webhook_called(box, user, method, obj, patch=None):
    """Which webhook a dry run of this write reaches. They are down, so the error names it."""
    metadata = obj["metadata"]
    path = box.api.path(
        obj["kind"], metadata["name"] if patch else None, metadata.get("namespace", "default")
    )
    headers = {"Impersonate-User": user} if user else {}
    headers |= {"Content-Type": "application/merge-patch+json"} if patch else {}
    try:
        box.api.request(method, path, patch or obj, headers, dryRun="All")
    except ApiError as error:
        assert "connection refused" in error.message
        return error.message.split('"')[1].removesuffix(".tidegate.io")
    return None


def test_only_what_opted_in_reaches_a_webhook_on_create(installed):
    installed.add_namespace("team", {keys.DEFAULT_QUEUE: "q"})
    for obj, webhook in [
        (mpijob("a", labels={keys.QUEUE: "q"}), "mpijobs"),
        (mpijob("a", labels={keys.STATE: "Admitted"}), "mpijobs"),
        (mpijob("a", labels={keys.QUEUE: "q"}, annotations={keys.RELEASED: "now"}), "mpijobs"),
        (mpijob("a", "team"), "mpijobs-default-queue"),
        (pod({keys.MANAGED: "true"}), "pods"),
        (mpijob("a"), None),
        (mpijob("a", labels={"team": "a"}), None),
        (pod({keys.JOB_NAME: "a"}), None),
    ]:
        installed.wait_for(lambda o=obj, w=webhook: webhook_called(installed, None, "POST", o) == w, str(obj))


def test_who_may_update_a_managed_job_while_the_webhooks_are_down(installed):
    api = installed.api
    installed.kubectl("create", "clusterrole", "patcher", "--verb=patch", "--resource=mpijobs")
    bind(installed, "author", "patcher", "default")
    bind(installed, "releaser", "tidegate-release", "default")
    installed.wait_for(lambda: may(installed, "releaser", f"release {MPIJOBS} default/a"))

    def managed(name, **metadata):
        job = api.create(mpijob(name, **metadata))
        labels = {"metadata": {"labels": {keys.STATE: "Queued"}}}
        headers = {"Impersonate-User": CONTROLLER, "Content-Type": "application/merge-patch+json"}
        api.request("PATCH", api.path("mpijobs", name, "default"), labels, headers)
        return job

    job, copy = managed("job"), managed("copy", annotations={keys.RELEASED: "earlier"})
    leaving = managed("leaving", finalizers=["example.com/hold"])
    api.delete("mpijobs", "leaving")
    api.patch("mpijobs", "job", {"status": {"startTime": "2026-01-01T00:00:00Z"}}, subresource="status")

    resume = {"spec": {"runPolicy": {"suspend": False}}}
    opt_out = {"metadata": {"labels": None}}
    release = {"metadata": {"labels": None, "annotations": {keys.RELEASED: "now"}}}
    for user, obj, patch, webhook in [
        (CONTROLLER, job, resume, None),
        ("releaser", job, release, None),
        ("releaser", copy, release, None),
        ("author", leaving, {"metadata": {"finalizers": None}}, None),
        ("author", job, resume, "mpijobs"),
        ("author", job, opt_out, "mpijobs"),
        ("author", job, release, "mpijobs"),
        ("author", job, {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, "mpijobs"),
        ("releaser", job, resume, "mpijobs"),
        ("releaser", copy, resume, "mpijobs"),
    ]:
        assert webhook_called(installed, user, "PATCH", obj, patch) == webhook, (user, patch)
