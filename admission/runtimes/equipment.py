"""Fits one container with a runtime's files and hooks, in an unmodified image.

The files ride in the pod's own annotations and appear through a downward API volume, as does the list of
the job's members.
"""

import json
import math
from functools import cache
from importlib.resources import files
from posixpath import basename

from admission.model import keys
from admission.model.jobs import PodTerms, drain_timeout_of
from admission.model.keys import Json
from admission.model.metadata import section
from admission.model.pods import DEFAULT_GRACE
from admission.model.status import Status
from admission.model.timing import timing_of
from admission.runtimes.shell import SHELLS

VOLUME = "tidegate"
MOUNT = "/opt/tidegate"
IMPORT_HOOK = ("sitecustomize.py", "tidegate_import.py")
NOTICE = "TIDEGATE_NOTICE"
HELPER = "lib/tidegate_notice.py"
_SHARED = "admission.runtimes.podfiles"
_OWN_INITS = ("sshd", "init", "systemd")  # These stop when told to, or must be PID 1.
_REPORT_PROBE = {"periodSeconds": 15, "timeoutSeconds": 10, "failureThreshold": 2**31 - 1}


def pod_terms(job: Json, status: Status) -> PodTerms:
    timing, grant = timing_of(job), status.grant
    return PodTerms(
        math.ceil(min(drain_timeout_of(job), grant.max_drain if grant else math.inf)),
        timing.notice,
        timing.signal,
        bool(grant and grant.hears_reports),
        f"{job['metadata'].get('uid')}-{status.starts}",
    )


def script(name: str, *arguments: str) -> list[str]:
    return ["/bin/sh", f"{MOUNT}/{name}", *arguments]


def is_equipped(pod: Json) -> bool:
    mounts = (mount for each in pod["spec"]["containers"] for mount in each.get("volumeMounts") or ())
    return any(mount.get("mountPath") == MOUNT for mount in mounts)


def program_key(container: Json, *launchers: str) -> str | None:
    """Which of `command` and `args` starts with a program, and so can be run through a prefix."""
    if container.get("command"):
        return "command"
    first = str((container.get("args") or [""])[0])
    return "args" if len(first.split()) == 1 and basename(first) in {*launchers, "env", *SHELLS} else None


@cache
def file_text(package: str, name: str) -> str:
    own = files(package).joinpath(name)
    return (own if own.is_file() else files(_SHARED).joinpath(name)).read_text()


class Equipment:
    def __init__(self, pod: Json, container: Json, package: str, *names: str) -> None:
        """Mounts these files, from the runtime's package or else the shared one."""
        self._pod, self._container, self._package = pod, container, package
        self._items: list[Json] = []
        volume = {"name": VOLUME, "downwardAPI": {"defaultMode": 0o444, "items": self._items}}
        pod["spec"]["volumes"] = [*(pod["spec"].get("volumes") or ()), volume]
        mount = {"name": VOLUME, "mountPath": MOUNT, "readOnly": True}
        container["volumeMounts"] = [*(container.get("volumeMounts") or ()), mount]
        self._expose("uid", "metadata.uid")
        self.add_files(*names)

    def add_files(self, *names: str) -> None:
        for name in names:
            if all(item["path"] != name for item in self._items):
                self._add_text(name, file_text(self._package, name))

    def _add_text(self, name: str, text: str) -> None:
        key = keys.POD_FILE + name.replace("/", ".")
        section(self._pod, "metadata", "annotations")[key] = text
        self._expose(name, f"metadata.annotations['{key}']")
        if name.startswith("bin/"):
            self._items[-1]["mode"] = 0o555

    def _expose(self, path: str, field: str) -> None:
        self._items.append({"path": path, "fieldRef": {"apiVersion": "v1", "fieldPath": field}})

    def expose_members(self) -> None:
        self._expose("hosts", f"metadata.annotations['{keys.HOSTS}']")

    def set_env(self, name: str, value: str) -> None:
        self._container["env"] = [*(self._container.get("env") or ()), {"name": name, "value": value}]

    def set_env_from(self, name: str, field: str) -> None:
        entry = {"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": field}}}
        if entry not in (env := self._container.get("env") or ()):
            self._container["env"] = [*env, entry]

    def add_pod_ip(self) -> None:
        self.set_env_from("TIDEGATE_POD_IP", "status.podIP")

    def extend_pythonpath(self) -> None:
        """For an image's entrypoint, which cannot be prefixed. The image's own value cannot be seen."""
        own = [entry for entry in self._container.get("env") or () if entry["name"] == "PYTHONPATH"]
        if not own:
            self.set_env("PYTHONPATH", MOUNT)
        elif "valueFrom" in own[-1]:
            self.set_env("PYTHONPATH", f"{MOUNT}:$(PYTHONPATH)")
        else:
            own[-1]["value"] = f"{MOUNT}:{own[-1].get('value') or ''}".rstrip(":")

    def has_env(self, name: str) -> bool:
        return any(entry["name"] == name for entry in self._container.get("env") or ())

    def name_notice(self, terms: PodTerms, shared: bool = False) -> None:
        """A `shared` name is the same in all pods, so that a launcher can hand it to its ranks."""
        if not shared:
            self.set_env_from("TIDEGATE_POD_UID", "metadata.uid")
        self.set_env(NOTICE, f"/dev/shm/tidegate-{terms.start if shared else '$(TIDEGATE_POD_UID)'}.notice")
        self.add_files(HELPER)

    def add_signal(self, terms: PodTerms) -> None:
        """The file holds its number, for sessions over ssh, which do not have the container's environment."""
        if terms.signal:
            self.add_files("signal.sh", "processes.sh")
            self._add_text("signal", f"{terms.signal}\n")

    def hear_reports(self, terms: PodTerms) -> None:
        """A probe that fails leaves an Event. This one never fails often enough to have another effect."""
        if terms.reports and "livenessProbe" not in self._container:
            self.add_files("report.sh", HELPER)
            self._container["livenessProbe"] = {"exec": {"command": script("report.sh")}, **_REPORT_PROBE}

    def run_under_init(self, own_grace: int) -> None:
        """So that a command which ignores SIGTERM does not keep its GPUs for the drain timeout too."""
        if (command := self._container.get("command")) and basename(command[0]) not in _OWN_INITS:
            self.add_files("init.sh")
            self._container["command"] = script("init.sh", str(own_grace), *command)

    def drain_before_stop(self, drain_seconds: int, name: str = "drain.sh") -> int:
        """Runs that script before the user's own preStop hook and grace period. Returns that period."""
        spec = self._pod["spec"]
        own_grace: int | None = spec.get("terminationGracePeriodSeconds")
        own_grace = DEFAULT_GRACE if own_grace is None else own_grace
        grace = spec["terminationGracePeriodSeconds"] = drain_seconds + own_grace
        self._pod["metadata"]["annotations"][keys.OWN_GRACE] = str(own_grace)
        lifecycle = section(self._container, "lifecycle")
        own_hook = self.take_action(lifecycle.get("preStop") or {})
        command = script(name, str(drain_seconds), str(grace), *own_hook)
        lifecycle["preStop"] = {"exec": {"command": command}}
        return own_grace

    def take_action(self, handler: Json) -> list[str]:
        """Removes the action from a user's probe or hook, and returns a command that does the same."""
        if "exec" in handler:
            return list(handler.pop("exec").get("command") or ())
        if "sleep" in handler:
            return ["sleep", str(handler.pop("sleep")["seconds"])]
        for kind in ("httpGet", "tcpSocket"):
            if kind in handler:
                action, ports = handler.pop(kind), self._container.get("ports") or ()
                named = {port.get("name"): port["containerPort"] for port in ports}
                action["port"] = named.get(action["port"], action["port"])
                self.add_files("request.sh", "request.py")
                self.add_pod_ip()
                return script("request.sh", json.dumps({kind: action}))
        return []
