"""Fits the pods of an Elastic Horovod job. Like mpi-operator, this goes by the first container."""

from posixpath import basename

from admission.model.keys import Json
from admission.runtimes.equipment import IMPORT_HOOK, Equipment, is_equipped, program_key, script
from admission.runtimes.horovod import podfiles
from admission.runtimes.horovod.command import read_launch

_HOOK_MODULES = ("__init__", "discovery", "driver", "launch", "listing", "roster", "session")
_LAUNCHER_FILES = ("start.sh", "hooked.sh", *IMPORT_HOOK, *(f"tidegate_hook/{m}.py" for m in _HOOK_MODULES))
_WORKER_FILES = ("drain.sh", "hold.sh", "init.sh", "listening.sh")
_OWN_INITS = ("sshd", "init", "systemd")  # These stop when told to, or must be PID 1.
# A startup probe that may fail this often delays readiness, but never kills the container.
_PATIENT = {"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2**31 - 1}


def equip_launcher(pod: Json) -> None:
    """Hooks the launcher's `horovodrun`, and makes the pod ready only once that has taken effect."""
    if is_equipped(pod):
        return
    container = pod["spec"]["containers"][0]
    equipment = Equipment(pod, container, podfiles.__name__, *_LAUNCHER_FILES)
    equipment.expose_members()
    equipment.add_pod_ip()
    if read_launch(container).plainly_static:
        equipment.set_env("TIDEGATE_MAKE_ELASTIC", "1")

    if key := program_key(container, "horovodrun"):
        container[key] = script("start.sh", *container[key])
    else:
        equipment.extend_pythonpath()

    own = container.get("readinessProbe")
    if own and "grpc" in own:  # the one kind of probe that cannot be run from a script
        container.setdefault("startupProbe", {"exec": {"command": script("hooked.sh")}, **_PATIENT})
        return
    probe = own or {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 30}
    probe["exec"] = {"command": script("hooked.sh", *equipment.take_action(probe))}
    container["readinessProbe"] = probe


def equip_worker(pod: Json, drain_seconds: int) -> None:
    """Lets the worker finish its commit before it stops, and holds its readiness until sshd listens."""
    if is_equipped(pod):
        return
    container = pod["spec"]["containers"][0]
    own_grace = Equipment(pod, container, podfiles.__name__, *_WORKER_FILES).drain_before_stop(drain_seconds)
    if (command := container.get("command")) and basename(command[0]) not in _OWN_INITS:
        container["command"] = script("init.sh", str(own_grace), *command)
    # Not a readiness probe: one that timed out on a busy node would take a training worker off the list.
    container.setdefault("startupProbe", {"exec": {"command": script("listening.sh")}, **_PATIENT})
