"""How many pods a batch Job needs at present, and how its pods can be told apart."""

from copy import deepcopy

from admission.model import keys
from admission.model.keys import Json
from admission.model.metadata import section, true_conditions, value_at

JOB_NAME = "batch.kubernetes.io/job-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# The first of each pair comes at once, and the second only when the last pod has gone.
SUCCESS, FAILURE = ("SuccessCriteriaMet", "Complete"), ("FailureTarget", "Failed")
_EXCUSE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
_MOST_RULES = 20


def parallelism(spec: Json) -> int:
    wanted: int | None = spec.get("parallelism")
    return 1 if wanted is None else wanted


def pods_needed(spec: Json, status: Json) -> int:
    """As the Job controller counts them."""
    uncounted = (status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
    done: int = (status.get("succeeded") or 0) + len(uncounted)
    if (completions := spec.get("completions")) is None:  # After one success, no further pod is made.
        return min(parallelism(spec), status.get("active") or 0) if done else parallelism(spec)
    left: int = completions - done - _count(status.get("failedIndexes") or "")
    return max(0, min(parallelism(spec), left))


def _count(indexes: str) -> int:
    """Of a list such as 1,3-5."""
    spans = (each.split("-") for each in indexes.split(",") if each)
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def is_independent(spec: Json) -> bool:
    """Pods that never all run at once, or may fail one by one, cannot need each other."""
    return (spec.get("completions") or 0) > parallelism(spec) or spec.get("backoffLimitPerIndex") is not None


def excuse_disruptions(spec: Json) -> None:
    """Tidegate resizes or requeues a gang whose pod is drained, so that is no failure of the Job's."""
    if is_independent(spec):
        return
    spec["podReplacementPolicy"] = (
        "Failed"  # A pod then counts only if it is still tracked when it has ended.
    )
    if value_at(spec, "template", "spec", "restartPolicy") == "Never":  # Otherwise no policy is allowed.
        rules = section(spec, "podFailurePolicy").setdefault("rules", [])
        conditions = (each.get("type") for rule in rules for each in rule.get("onPodConditions") or ())
        if "DisruptionTarget" not in conditions and len(rules) < _MOST_RULES:
            rules.insert(0, deepcopy(_EXCUSE))


def keep_failure_policy(spec: Json, old: Json) -> None:
    """It is immutable, though a new parallelism can turn a gang into independent tasks, or back."""

    def own_rules(each: Json) -> list[Json]:
        return [rule for rule in value_at(each, "podFailurePolicy", "rules") or () if rule != _EXCUSE]

    if own_rules(spec) == own_rules(old):
        spec.pop("podFailurePolicy", None)
        spec |= {
            name: old[name]
            for name in ("podFailurePolicy", "podReplacementPolicy")
            if "podFailurePolicy" in old
        }


def condition_among(job: Json, types: tuple[str, ...]) -> Json | None:
    conditions = true_conditions(job)
    return next((conditions[each] for each in types if each in conditions), None)


def index_of(pod_metadata: Json, key: str = COMPLETION_INDEX) -> int:
    text = (pod_metadata.get("annotations") or {}).get(key, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def is_tracked(pod_metadata: Json) -> bool:
    return keys.JOB_TRACKING in (pod_metadata.get("finalizers") or ())
