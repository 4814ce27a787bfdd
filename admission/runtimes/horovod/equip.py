"""Fits the pods of an elastic job with what resizing needs, in an unmodified image.

The files in podfiles/ ride in the pod's own annotations and appear through a downward API volume, as does
the launcher's host list. Like mpi-operator, this takes the first container for the one that trains.
"""

import json
from functools import cache
from importlib.resources import files
from posixpath import basename

from admission.model import keys
from admission.model.keys import Json
from admission.runtimes.horovod.command import read_launch
from admission.runtimes.horovod.ranges import names_its_program

VOLUME = "tidegate"
MOUNT = "/opt/tidegate"
DEFAULT_GRACE = 30

_HOOK_MODULES = ("__init__", "discovery", "driver", "launch", "listing", "roster", "session")
_LAUNCHER_FILES = (
    "start.sh",
    "hooked.sh",
    "sitecustomize.py",
    *(f"tidegate_hook/{m}.py" for m in _HOOK_MODULES),
)
_WORKER_FILES = ("drain.sh", "hold.sh", "init.sh", "listening.sh")
_OWN_INITS = ("sshd", "init", "systemd")  # These stop when told to, or must be PID 1.
# A startup probe that may fail this often delays readiness, but never kills the container.
_PATIENT = {"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2**31 - 1}


def equip_launcher(pod: Json) -> None:
    """Hooks the launcher's `horovodrun`, and makes the pod ready only once that has taken effect."""
    if _is_equipped(pod):
        return
    container = pod["spec"]["containers"][0]
    _mount(pod, _LAUNCHER_FILES)
    _expose(pod, "hosts", f"metadata.annotations['{keys.HOSTS}']")
    _add_pod_ip(container)
    if read_launch(container).plainly_static:
        container["env"].append({"name": "TIDEGATE_MAKE_ELASTIC", "value": "1"})

    if names_its_program(container):
        key = "command" if container.get("command") else "args"
        container[key] = _script("start.sh", *container[key])
    else:
        _extend_pythonpath(container)

    own = container.get("readinessProbe")
    if own and "grpc" in own:  # the one kind of probe that cannot be run from a script
        container.setdefault("startupProbe", {"exec": {"command": _script("hooked.sh")}, **_PATIENT})
        return
    probe = own or {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 30}
    probe["exec"] = {"command": _script("hooked.sh", *_take_action(pod, probe))}
    container["readinessProbe"] = probe


def equip_worker(pod: Json, drain_seconds: int) -> None:
    """Lets the worker finish its commit before it stops, and holds its readiness until sshd listens."""
    if _is_equipped(pod):
        return
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    _mount(pod, _WORKER_FILES)

    own_grace = spec.get("terminationGracePeriodSeconds")
    own_grace = DEFAULT_GRACE if own_grace is None else own_grace
    grace = spec["terminationGracePeriodSeconds"] = drain_seconds + own_grace
    pod["metadata"]["annotations"][keys.OWN_GRACE] = str(own_grace)
    if (command := container.get("command")) and basename(command[0]) not in _OWN_INITS:
        container["command"] = _script("init.sh", str(own_grace), *command)

    lifecycle = container["lifecycle"] = container.get("lifecycle") or {}
    own_hook = _take_action(pod, lifecycle.get("preStop") or {})
    lifecycle["preStop"] = {
        "exec": {"command": _script("drain.sh", str(drain_seconds), str(grace), *own_hook)}
    }
    # Not a readiness probe: one that timed out on a busy node would take a training worker off the list.
    container.setdefault("startupProbe", {"exec": {"command": _script("listening.sh")}, **_PATIENT})


def _is_equipped(pod: Json) -> bool:
    return any(
        mount.get("mountPath") == MOUNT
        for c in pod["spec"]["containers"]
        for mount in c.get("volumeMounts") or ()
    )


def _script(name: str, *arguments: str) -> list[str]:
    return ["/bin/sh", f"{MOUNT}/{name}", *arguments]


@cache
def _text(name: str) -> str:
    return files("admission.runtimes.horovod.podfiles").joinpath(name).read_text()


def _mount(pod: Json, names: tuple[str, ...]) -> None:
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    volume = {"name": VOLUME, "downwardAPI": {"defaultMode": 0o444, "items": []}}
    spec["volumes"] = [*(spec.get("volumes") or ()), volume]
    mount = {"name": VOLUME, "mountPath": MOUNT, "readOnly": True}
    container["volumeMounts"] = [*(container.get("volumeMounts") or ()), mount]
    _expose(pod, "uid", "metadata.uid")
    _add_files(pod, names)


def _add_files(pod: Json, names: tuple[str, ...]) -> None:
    annotations = pod["metadata"]["annotations"] = pod["metadata"].get("annotations") or {}
    for name in names:
        key = f"tidegate.io/file.{name.replace('/', '.')}"
        annotations[key] = _text(name)
        _expose(pod, name, f"metadata.annotations['{key}']")


def _expose(pod: Json, path: str, field: str) -> None:
    item = {"path": path, "fieldRef": {"apiVersion": "v1", "fieldPath": field}}
    pod["spec"]["volumes"][-1]["downwardAPI"]["items"].append(item)


def _add_pod_ip(container: Json) -> None:
    entry = {
        "name": "TIDEGATE_POD_IP",
        "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}},
    }
    if entry not in (container.get("env") or ()):
        container["env"] = [*(container.get("env") or ()), entry]


def _extend_pythonpath(container: Json) -> None:
    """For an image's entrypoint, which cannot be prefixed. The image's own PYTHONPATH cannot be seen here."""
    own = [entry for entry in container["env"] if entry["name"] == "PYTHONPATH"]
    if not own:
        container["env"].append({"name": "PYTHONPATH", "value": MOUNT})
    elif "valueFrom" in own[-1]:
        container["env"].append({"name": "PYTHONPATH", "value": f"{MOUNT}:$(PYTHONPATH)"})
    else:
        own[-1]["value"] = f"{MOUNT}:{own[-1].get('value') or ''}".rstrip(":")


def _take_action(pod: Json, handler: Json) -> list[str]:
    """Removes the action from a user's probe or hook, and returns a command that does the same."""
    if "exec" in handler:
        return list(handler.pop("exec").get("command") or ())
    if "sleep" in handler:
        return ["sleep", str(handler.pop("sleep")["seconds"])]
    container = pod["spec"]["containers"][0]
    for kind in ("httpGet", "tcpSocket"):
        if kind in handler:
            action = handler.pop(kind)
            named = {port.get("name"): port["containerPort"] for port in container.get("ports") or ()}
            action["port"] = named.get(action["port"], action["port"])
            _add_files(pod, ("request.sh", "request.py"))
            _add_pod_ip(container)
            return _script("request.sh", json.dumps({kind: action}))
    return []
