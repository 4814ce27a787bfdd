"""IPv6 literals in the API server's URL and in the webhooks'."""

import asyncio
import json
import socket
from contextlib import suppress

import pytest

from admission.cluster.api import connect
from admission.cluster.resources import NAMESPACES
from sandbox.builders import mpijob


@pytest.fixture(autouse=True)
def ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs the address ::1")


def test_the_api_server_calls_and_trusts_webhooks_at_an_ipv6_address(box, install):
    address = f"[::1]:{install.webhook_port}"
    install.stop_webhooks()
    try:
        install.apply("--webhook-url", f"https://{address}")
        install.start_webhooks(args=["--listen", address])
        assert box.submit(mpijob("train")).state == "Queued"
    finally:
        install.stop_webhooks()
        install.apply()


async def test_an_api_server_at_an_ipv6_address(box, monkeypatch):
    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def forward(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", box.control_plane.url.rpartition(":")[2])
        await asyncio.gather(pipe(reader, forth), pipe(back, writer))

    async with await asyncio.start_server(forward, "::1", 0) as server:
        config = json.loads(box.kubeconfig.read_text())
        url = f"https://[::1]:{server.sockets[0].getsockname()[1]}"
        config["clusters"][0]["cluster"] |= {"server": url, "tls-server-name": "127.0.0.1"}
        monkeypatch.setenv("KUBECONFIG", str(box.workspace.write("ipv6.kubeconfig", json.dumps(config))))
        async with connect() as api:
            assert (await api.get(NAMESPACES, "default"))["metadata"]["name"] == "default"
