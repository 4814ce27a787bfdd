"""Listens on an address, and prints the loopback addresses that answer. Run it in a private network."""

import asyncio
import errno
import fcntl
import socket
import sys
from contextlib import suppress
from pathlib import Path

from admission.cluster.probes import serve_probes
from sandbox import private_network
from tidegate.options import ADDRESS

SIOCSIFADDR = 0x8916


class SocketWithoutIPv6(socket.socket):
    def __init__(self, family=-1, *args, **kwargs):
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
        super().__init__(family, *args, **kwargs)


async def main(address, network):
    assert private_network.is_private()
    if network == "ipv4-only":
        Path("/proc/sys/net/ipv6/conf/all/disable_ipv6").write_text("1")
    elif network == "kernel-without-ipv6":
        socket.socket = SocketWithoutIPv6
    elif network == "ipv6-only":
        with socket.socket() as handle:  # Setting 0.0.0.0 takes an interface's address away.
            fcntl.ioctl(handle, SIOCSIFADDR, b"lo".ljust(16, b"\0") + b"\2".ljust(24, b"\0"))
    listen = ADDRESS(address)
    async with serve_probes(listen, lambda: None, lambda: None):
        for host in ("127.0.0.1", "::1"):
            with suppress(OSError):
                reader, writer = await asyncio.open_connection(host, listen[1])
                writer.write(b"GET /readyz HTTP/1.0\r\n\r\n")
                if (await reader.read()).endswith(b"ok\n"):
                    print(host)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
