"""Tells from a Lease whether its holder is alive."""

import asyncio
import time

from admission.cluster.api import Api
from admission.cluster.errors import ApiError
from admission.cluster.lease import LEASE_NAME
from admission.cluster.resources import LEASES
from admission.controller.observer import key_of
from admission.model import keys
from admission.model.keys import Json
from admission.model.times import format_duration, parse_time
from tidegate.kubectl import find
from tidegate.terminal import say


async def silence_of(api: Api, lease: Json | None) -> str | None:
    """What is wrong with a Lease, unless somebody holds and renews it."""
    if not lease or not (lease.get("spec") or {}).get("holderIdentity"):
        return "nobody holds it"
    spec, (namespace, name) = lease["spec"], key_of(lease)
    age = time.time() - (parse_time(spec.get("renewTime")) or 0)
    seconds = spec.get("leaseDurationSeconds", 15)
    if age <= seconds:
        return None
    await asyncio.sleep(min(seconds / 3, 10))  # This machine's clock may be ahead of the holder's.
    if (await api.get(LEASES, name, namespace))["spec"].get("renewTime") != spec.get("renewTime"):
        return None
    return f"{spec['holderIdentity']} last renewed it {format_duration(age)} ago"


async def leaderless(api: Api) -> str | None:
    """The statuses that the commands show stay as they were when the controller stopped."""
    try:
        silence = await silence_of(api, await find(api, LEASES, LEASE_NAME, keys.NAMESPACE))
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return silence and "no controller leads, so no job is admitted and this may be out of date"


async def warn_if_leaderless(api: Api) -> None:
    if problem := await leaderless(api):
        say(f"Warning: {problem}; run `tidegate doctor`", err=True)
