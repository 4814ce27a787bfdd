"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, and who may talk to them."""

import base64
import json
import secrets
from collections.abc import Sequence
from pathlib import Path

from sandbox import binaries
from sandbox.authority import Authority
from sandbox.client import Client, Json
from sandbox.processes import Process, Workspace

# There is no node controller: it would find every node dead, since no kubelet sends heartbeats.
# Nor is there one for Deployments, which would make pods for Tidegate's own.
CONTROLLERS = (
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "disruption-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
)
# Beside the default ones: those that GKE, EKS or AKS turn on, and one that hardened clusters add.
ADMISSION_PLUGINS = (
    "ExtendedResourceToleration",
    "NodeRestriction",
    "PodNodeSelector",
    "PodTolerationRestriction",
    "OwnerReferencesPermissionEnforcement",
)
QPS = 2000
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}],
}


class ControlPlane:
    addresses: Sequence[str] = ("127.0.0.1",)  # of the API server, which listens on the first

    def __init__(self, workspace: Workspace, audit: bool) -> None:
        self._workspace = workspace
        self.authority = Authority()
        self.ca_file = workspace.write("ca.crt", self.authority.certificate)
        self.audit_log = workspace.dir / "audit.jsonl"
        port = workspace.free_port()
        self.url = f"https://{self.addresses[0]}:{port}"
        token = secrets.token_hex(16)
        self.api = Client(self.url, self.ca_file, token)
        self.kubeconfig = self._kubeconfig("admin", {"token": token})
        self.api_server = self._start_api_server(port, self._start_etcd(), token, audit)
        self.api_server.wait_until(self.api.ready)

    def api_server_overrides(self) -> Json:
        return {}

    def controller_manager_overrides(self) -> Json:
        return {}

    def restart_api_server(self) -> None:
        """Crash it, and return when it is back."""
        self.api_server.kill()
        self.api_server.start()
        self.api_server.wait_until(self.api.ready)

    def start_scheduler(self) -> Process:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {
                "kubeconfig": str(self.superuser_kubeconfig("kube-scheduler")),
                "qps": QPS,
                "burst": QPS,
            },
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
        }
        path = self._workspace.write("scheduler.json", json.dumps(config))
        return self._spawn("kube-scheduler", {"config": path, "secure-port": 0})

    def start_controller_manager(self) -> Process:
        flags = {
            "kubeconfig": self.superuser_kubeconfig("kube-controller-manager"),
            "controllers": ",".join(CONTROLLERS),
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": QPS,
            "kube-api-burst": QPS,
        }
        return self._spawn("kube-controller-manager", flags | self.controller_manager_overrides())

    def user_kubeconfig(self, name: str, groups: Sequence[str] = ()) -> Path:
        pair = self.authority.issue(name, groups)
        user = {"client-certificate-data": encode(pair.certificate), "client-key-data": encode(pair.key)}
        return self._kubeconfig(name, user)

    def superuser_kubeconfig(self, name: str) -> Path:
        return self.user_kubeconfig(name, ["system:masters"])

    def service_account_kubeconfig(self, name: str, namespace: str) -> Path:
        path = self.api.path("serviceaccounts", name, namespace, "token")
        answer = self.api.request("POST", path, {"spec": {"expirationSeconds": 30 * 86400}})
        return self._kubeconfig(f"{namespace}.{name}", {"token": answer["status"]["token"]})

    def _kubeconfig(self, name: str, user: Json) -> Path:
        cluster = {"server": self.url, "certificate-authority-data": encode(self.authority.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        return self._workspace.write(f"{name}.kubeconfig", json.dumps(config))

    def _start_etcd(self) -> str:
        url, peer = (f"http://127.0.0.1:{self._workspace.free_port()}" for _ in range(2))
        flags = {
            "data-dir": self._workspace.dir / "etcd",
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }
        self._spawn("etcd", flags)
        return url

    def _start_api_server(self, port: int, etcd: str, token: str, audit: bool) -> Process:
        write = self._workspace.write
        serving = self.authority.issue("kube-apiserver", addresses=self.addresses)
        signing_key = write("service-accounts.key", self.authority.issue("service-accounts").key)
        flags = {
            "etcd-servers": etcd,
            "bind-address": self.addresses[0],
            "advertise-address": self.addresses[0],
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "127.96.0.0/16",
            "tls-cert-file": write("api-server.crt", serving.certificate),
            "tls-private-key-file": write("api-server.key", serving.key),
            "client-ca-file": self.ca_file,
            "token-auth-file": write("tokens.csv", f"{token},admin,admin,system:masters\n"),
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": signing_key,
            "service-account-signing-key-file": signing_key,
            "enable-admission-plugins": ",".join(ADMISSION_PLUGINS),
            # Only the node controller would lift the taint that this plugin puts on a new node.
            "disable-admission-plugins": "TaintNodesByCondition",
            "allow-privileged": "true",
        }
        if audit:
            flags["audit-policy-file"] = write("audit-policy.json", json.dumps(AUDIT_POLICY))
            flags["audit-log-path"] = self.audit_log
            flags["audit-log-maxsize"] = 10_000  # megabytes: never rotated
        return self._spawn("kube-apiserver", flags | self.api_server_overrides())

    def _spawn(self, program: str, flags: Json) -> Process:
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        return self._workspace.spawn(program, [binaries.kubernetes(program), *arguments])


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
