"""Waiting for news, or for a timer."""

import asyncio
import math
import time
from contextlib import suppress


async def wait_until(event: asyncio.Event, moment: float) -> None:
    """Returns when it is set, or at that Unix time, which may be infinite."""
    with suppress(TimeoutError):
        async with asyncio.timeout(None if moment == math.inf else moment - time.time()):
            await event.wait()
