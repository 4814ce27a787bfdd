"""Fits the pods of an elastic torchrun job with their supervisor, and with the helper for the script."""

from admission.model.jobs import PodTerms
from admission.model.keys import Json
from admission.runtimes.equipment import IMPORT_HOOK, Equipment, is_equipped, program_key, script
from admission.runtimes.torchrun import podfiles
from admission.runtimes.torchrun.command import training_container

LAUNCHERS = ("torchrun", "python", "python3")
_HOOK_MODULES = ("__init__", "agent", "files", "group", "supervisor")
_FILES = (
    *("start.sh", "init.sh", "drain.sh", "ready.sh", "bin/torchrun", *IMPORT_HOOK),
    *(f"tidegate_hook/{name}.py" for name in _HOOK_MODULES),
)
# A probe that times out on a busy node must not take a pod out of the training.
_PROBE = {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 120}


def equip(pod: Json, terms: PodTerms) -> None:
    if is_equipped(pod):
        return
    container = training_container(pod["spec"])
    equipment = Equipment(pod, container, podfiles.__name__, *_FILES)
    equipment.expose_members()
    own_grace = equipment.drain_before_stop(terms.drain_seconds)
    equipment.name_notice(terms)
    equipment.add_signal(terms)
    equipment.hear_reports(terms)
    if terms.notice:
        equipment.set_env("TIDEGATE_SAVES_AT_STOP", "1")
    equipment.set_env("TIDEGATE_DRAIN_SECONDS", str(terms.drain_seconds))
    equipment.set_env("TIDEGATE_GRACE_SECONDS", str(own_grace))
    if key := program_key(container, *LAUNCHERS):
        container[key] = script("start.sh", *container[key])
    else:
        equipment.extend_pythonpath()
    container["readinessProbe"] = {"exec": {"command": script("ready.sh")}, **_PROBE}
