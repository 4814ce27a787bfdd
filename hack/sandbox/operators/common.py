"""What the stand-in operators share."""

from sandbox.client import Json
from sandbox.reconciler import timestamp


def holds(obj: Json, condition: str) -> Json | None:
    conditions = obj.get("status", {}).get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (condition, "True")), None)


def set_condition(obj: Json, condition: str, true: bool, reason: str, message: str = "") -> None:
    """A condition that has never been true is not written as false."""
    if bool(holds(obj, condition)) != true:
        others = [each for each in obj["status"].get("conditions", []) if each["type"] != condition]
        new = {"type": condition, "status": str(true), "reason": reason, "message": message or reason}
        obj["status"]["conditions"] = [*others, new | {"lastTransitionTime": timestamp()}]


def owned_by(obj: Json) -> list[Json]:
    names = {field: obj["metadata"][field] for field in ("name", "uid")}
    return [{"apiVersion": obj["apiVersion"], "kind": obj["kind"], **names, "controller": True}]


def controller_of(obj: Json) -> Json:
    return next((each for each in obj["metadata"].get("ownerReferences", []) if each.get("controller")), {})


def is_deleting(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]
