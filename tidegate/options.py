"""What the commands that talk to a cluster share: an address option, and how they start and stop."""

import asyncio
import signal
from collections.abc import Coroutine
from ipaddress import IPv6Address
from typing import Any, TypeVar

import click

from admission.cluster.errors import ClusterError

T = TypeVar("T")


class Address(click.ParamType[tuple[str, int]]):
    name = "HOST:PORT"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[str, int]:
        if isinstance(value, tuple):
            return value
        host, _, port = value.rpartition(":")
        host = host.removeprefix("[").removesuffix("]")
        if not _is_host(host) or not port.isdecimal() or len(port) > 5 or not 0 < int(port) < 65536:
            examples = "127.0.0.1:8080, [::1]:8080, or [::]:8080 for every IPv4 and IPv6 address"
            self.fail(f"{value!r} is not HOST:PORT; write, for example, {examples}", param, ctx)
        return host, int(port)


def _is_host(text: str) -> bool:
    """An IPv6 address given without a port loses its last group to the port, and fails here."""
    if ":" not in text:
        return bool(text)
    try:
        IPv6Address(text)
    except ValueError:
        return False
    return True


ADDRESS = Address()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a command. SIGTERM or SIGINT cancels it, so that it cleans up, and it then exits with 0."""
    signalled = False

    async def main() -> T:
        task = asyncio.ensure_future(coroutine)

        def stop() -> None:
            nonlocal signalled
            signalled = True
            task.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        if not signalled:
            raise
        raise click.exceptions.Exit(0) from None
    except (ClusterError, ExceptionGroup) as error:
        cause: Exception = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if not isinstance(cause, ClusterError):
            raise
        raise click.ClickException(str(cause)) from error
