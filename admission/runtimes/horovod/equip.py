"""Fits the pods of an Elastic Horovod job. Like mpi-operator, this goes by the first container."""

from admission.model.jobs import PodTerms
from admission.model.keys import Json
from admission.runtimes.equipment import HELPER, IMPORT_HOOK, Equipment, is_equipped, program_key, script
from admission.runtimes.horovod import podfiles
from admission.runtimes.horovod.command import read_launch

_HOOK_MODULES = ("__init__", "discovery", "driver", "launch", "listing", "roster", "session")
_LAUNCHER_FILES = ("start.sh", "hooked.sh", *IMPORT_HOOK, *(f"tidegate_hook/{m}.py" for m in _HOOK_MODULES))
_WORKER_FILES = ("drain.sh", "hold.sh", "init.sh", "listening.sh")
# A startup probe that may fail this often delays readiness, but never kills the container.
_PATIENT = {"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 2**31 - 1}


def equip_launcher(pod: Json, terms: PodTerms) -> None:
    """Hooks the launcher's `horovodrun`, and makes the pod ready only once that has taken effect."""
    if is_equipped(pod):
        return
    container = pod["spec"]["containers"][0]
    equipment = Equipment(pod, container, podfiles.__name__, *_LAUNCHER_FILES)
    equipment.expose_members()
    equipment.add_pod_ip()
    if terms.notice or terms.reports:
        equipment.add_files(HELPER)
    if terms.notice:  # The hook passes it on to the workers.
        equipment.add_files("notice.sh", "processes.sh")
        equipment.name_notice(terms, shared=True)
        equipment.drain_before_stop(terms.drain_seconds, "notice.sh")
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


def equip_worker(pod: Json, terms: PodTerms) -> None:
    """Lets the worker finish its commit before it stops, and holds its readiness until sshd listens."""
    if is_equipped(pod):
        return
    container = pod["spec"]["containers"][0]
    equipment = Equipment(pod, container, podfiles.__name__, *_WORKER_FILES)
    equipment.run_under_init(equipment.drain_before_stop(terms.drain_seconds))
    equipment.add_signal(terms)
    equipment.hear_reports(terms)
    if terms.notice or terms.reports:
        equipment.add_files(HELPER)
    # Not a readiness probe: one that timed out on a busy node would take a training worker off the list.
    container.setdefault("startupProbe", {"exec": {"command": script("listening.sh")}, **_PATIENT})
