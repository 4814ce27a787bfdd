"""Fits the pods of a rigid job that has asked for the notice.

Whoever deletes a pod, its preStop hook gives the notice and waits. So a stop needs no state of its own, and
`kubectl drain` and `kubectl delete` give the notice too.
"""

from admission.model.jobs import PodTerms
from admission.model.keys import Json
from admission.model.metadata import section
from admission.runtimes import podfiles
from admission.runtimes.equipment import MOUNT, Equipment, is_equipped, script
from admission.runtimes.torchrun.command import training_container

# Open MPI hands its ranks only those variables that it is told to. The second name is that of version 5.
_SSH_AGENTS = ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent")


def equip_for_notice(pod: Json, terms: PodTerms, *, serves: bool = False, shared: bool = False) -> None:
    """A pod that `serves` only runs what its job's launcher starts in it. `shared` is as in `name_notice`."""
    if not terms.notice or is_equipped(pod):
        return
    container = pod["spec"]["containers"][0] if shared else training_container(pod["spec"])
    equipment = Equipment(pod, container, podfiles.__name__, "begin.sh", "notice.sh", "processes.sh")
    equipment.name_notice(terms, shared)
    equipment.add_signal(terms)
    equipment.hear_reports(terms)
    equipment.run_under_init(equipment.drain_before_stop(terms.drain_seconds, "notice.sh"))
    if serves:
        equipment.set_env("TIDEGATE_SERVES", "1")
    if shared and not any(map(equipment.has_env, _SSH_AGENTS)):
        equipment.add_files("bin/ssh")
        for name in _SSH_AGENTS:
            equipment.set_env(name, f"{MOUNT}/bin/ssh")
    if container.get("command"):
        container["command"] = script("begin.sh", *container["command"])
    else:  # The image's entrypoint cannot be prefixed.
        section(container, "lifecycle").setdefault("postStart", {"exec": {"command": script("begin.sh")}})
