"""Decides whether a job is elastic, and in what range, from its annotations and its launcher's command."""

from collections.abc import Iterator, Mapping

from admission.model import keys
from admission.model.errors import InvalidField, quoted
from admission.model.keys import Json
from admission.runtimes.bounds import (
    ANNOTATE,
    COMMAND,
    Bound,
    Range,
    annotated_bound,
    checked_range,
    in_whole_workers,
    whole_count,
)
from admission.runtimes.equipment import program_key
from admission.runtimes.horovod import command
from admission.runtimes.horovod.command import Call, Launch
from admission.runtimes.shell import is_literal

_EXAMPLE = "`horovodrun -np 2 --min-np 2 --max-np 8 python train.py`"


def read_range(
    annotations: Mapping[str, str], launcher: Json, slots: int, replicas: int | None
) -> tuple[Range | None, list[str]]:
    """The job's range (None if it is rigid) and the warnings for its author.

    `launcher` is the launcher's pod spec, and `replicas` is `Worker.replicas` as first submitted.
    """
    container = (launcher.get("containers") or [{}])[0]
    launch = command.read_launch(container)
    low, high = annotated_bound(annotations, keys.MIN_NP), annotated_bound(annotations, keys.MAX_NP)
    annotated = low or high
    if annotated and launch.runs_mpirun and not launch.calls:
        raise InvalidField(
            annotated.field,
            f"the launcher runs mpirun, which cannot resize; remove the range, or launch with {_EXAMPLE}",
        )

    calls = [call for call in launch.calls if call.elastic] or list(launch.calls)
    warnings = list(_stray_flags(launch))
    if not annotated and (why := _why_rigid(launch, calls, container)) is not None:
        return None, warnings + ([why] if why else [])

    call = calls[0] if len(calls) == 1 else Call({}, opaque=True)
    declared = checked_range(*_bounds(low, high, call, slots, replicas), slots)
    for each in calls:
        _check_slots(each, slots)
    if not (low and high):
        warnings.append(
            f"this job is elastic: Tidegate will resize it between {declared.min_np} and {declared.max_np} "
            f"processes; to choose another range, {ANNOTATE}"
        )
    return declared, [*warnings, *_hazards(launch, calls, container)]


def _flag(call: Call, flag: str) -> Bound | None:
    text = call.flags.get(flag)
    if text is None or not is_literal(text):
        return None
    return Bound(whole_count(text, COMMAND, f"horovodrun's {flag}"), COMMAND)


def _why_rigid(launch: Launch, calls: list[Call], container: Json) -> str | None:
    """None if the command gives a range; otherwise a warning, which is empty for an ordinary rigid job."""
    if not any(call.elastic or call.opaque for call in calls):
        if any(command.MAX_NP in call.flags for call in calls):
            return "--max-np alone does not make horovodrun elastic, so the size is fixed; add --min-np"
        text = f"{container.get('command')} {container.get('args')}"
        hinted = command.MIN_NP in text or command.DISCOVERY in text
        if calls or launch.runs_mpirun or not hinted:
            return ""
        cause = launch.unreadable or "it has elastic flags but no plain horovodrun call"
    elif len(calls) > 1:
        cause = "it calls horovodrun more than once"
    elif calls[0].opaque:
        cause = "a variable may hold some of horovodrun's flags"
    else:
        flags = calls[0].flags
        needed = [command.MIN_NP, command.MAX_NP]
        if not all(flag in flags for flag in needed):
            needed.append(command.NP)
        unknown = [flag for flag in needed if not is_literal(flags.get(flag, ""))]
        if not unknown:
            return None
        cause = f"{unknown[0]} is {quoted(flags[unknown[0]])}"
    return (
        f"no elastic range can be read from the launcher's command ({cause}), so the job will keep the size "
        f"in Worker.replicas; to have it resized, {ANNOTATE}"
    )


def _bounds(
    low: Bound | None, high: Bound | None, call: Call, slots: int, replicas: int | None
) -> tuple[Bound, Bound]:
    low = low or _flag(call, command.MIN_NP if command.MIN_NP in call.flags else command.NP)
    if low is None:
        raise InvalidField(
            f"metadata.annotations[{keys.MIN_NP}]",
            "the launcher's command gives no literal minimum (--min-np, else -np); set this annotation",
        )
    high = high or _flag(call, command.MAX_NP)
    if high is None:
        np = _flag(call, command.NP)
        most = max(np.value if np else 0, (replicas or 0) * slots, in_whole_workers(low.value, slots))
        high = Bound(most, low.field)
    return low, high


def _check_slots(call: Call, slots: int) -> None:
    given = _flag(call, command.SLOTS)
    if given and given.value != slots:
        raise InvalidField(
            COMMAND,
            f"horovodrun's {command.SLOTS} is {given.value} but spec.slotsPerWorker is {slots}; "
            f"remove the flag, or set slotsPerWorker to {given.value}",
        )


def _stray_flags(launch: Launch) -> Iterator[str]:
    flags = " and ".join(launch.stray_flags)
    if flags and launch.calls:
        yield (
            f"horovodrun does not read {flags} after the training command, and passes it to your script; "
            f"put elastic flags first, as in {_EXAMPLE}"
        )
    elif flags:
        yield f"this job is not elastic: mpirun cannot resize, whatever {flags} says; launch with {_EXAMPLE}"


def _hazards(launch: Launch, calls: list[Call], container: Json) -> Iterator[str]:
    if any(command.RESET_LIMIT in call.flags for call in calls):
        yield "every resize counts toward --reset-limit, and the job fails on reaching it; remove the flag"
    if launch.plainly_static and not calls[0].opaque:
        yield (
            "horovodrun has no elastic flag, so Tidegate will start it in elastic mode; "
            "the training function must be wrapped in hvd.elastic.run and call state.commit()"
        )
    if launch.replaces_pythonpath:
        yield (
            "the launcher's command replaces PYTHONPATH, which removes Tidegate's hook, so the job will not "
            "be resized; write PYTHONPATH=/your/path:$PYTHONPATH, or set it in the container's env"
        )
    has_pythonpath = any(entry.get("name") == "PYTHONPATH" for entry in container.get("env") or ())
    if not program_key(container, "horovodrun") and not has_pythonpath:
        yield (
            "the launcher relies on its image's entrypoint, so Tidegate will set PYTHONPATH over the image's "
            "own; if it has one, repeat it in the container's env, or write out the container's command"
        )
