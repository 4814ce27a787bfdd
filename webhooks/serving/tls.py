"""The certificate being served, which changes without closing the listener or any connection."""

import asyncio
import logging
import ssl
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile

from prometheus_client import Gauge

from admission.cluster.errors import ClusterError
from webhooks.serving.certificates import KeyPair

log = logging.getLogger(__name__)

EXPIRY = Gauge("tidegate_certificate_expiry_timestamp_seconds", "When the served certificate expires.")


class ServedCertificate:
    def __init__(self) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.pair: KeyPair | None = None
        self.trusted = True
        """False once the webhook configuration has been seen not to vouch for this certificate."""

    def use(self, pair: KeyPair) -> None:
        if pair == self.pair:
            return
        with NamedTemporaryFile(buffering=0) as file:  # `ssl` loads only from files.
            file.write(pair.key_pem + b"\n" + pair.chain_pem)
            # A load that fails halfway spoils its context, so try it on a spare one first.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                context.load_cert_chain(file.name)
        self.pair = pair
        EXPIRY.set(pair.expires.timestamp())
        log.info("serving a new certificate", extra={"fields": {"expires": pair.expires.isoformat()}})

    async def load(self, directory: Path) -> None:
        """Serves the files that someone else, such as cert-manager, keeps current."""
        try:
            self.use(KeyPair.parse(*((directory / name).read_bytes() for name in ("tls.crt", "tls.key"))))
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"cannot use the certificate in {directory}: {error}; it needs tls.crt and tls.key, in PEM"
            ) from error

    def problem(self) -> str | None:
        if self.pair is None:
            return "there is no certificate yet"
        if self.pair.expires <= datetime.now(UTC):
            return f"the certificate expired at {self.pair.expires.isoformat()}"
        if not self.trusted:
            return "the webhook configuration's caBundle or address does not match the certificate"
        return None


async def keep_current(refresh: Callable[[], Awaitable[None]]) -> None:
    """Refreshes every second. A failure leaves the last good certificate in use, and is logged once."""
    problem = None
    while True:
        await asyncio.sleep(1)
        try:
            await refresh()
            problem = None
        except ClusterError as error:
            if str(error) != problem:
                log.warning("cannot refresh the certificate", extra={"fields": {"error": str(error)}})
            problem = str(error)
