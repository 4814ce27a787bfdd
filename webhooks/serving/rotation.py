"""Keeps the Secret, the caBundle and the served certificate in step, with no leader among the replicas.

The Secret decides: replicas write it under its resourceVersion, so one wins and the rest follow. A new
authority joins the old ones in the caBundle first, and its certificate is served only once the API servers
have had time to see that. An hour later the old authorities are dropped.
"""

import asyncio
import logging
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from cryptography.x509 import Certificate

from admission.cluster.api import Api
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.preflight import INSTALL
from admission.cluster.resources import SECRETS, WEBHOOK_CONFIGURATIONS, Resource
from admission.model.keys import NAMESPACE, Json
from webhooks.serving.certificates import KeyPair, issue, read_bundle, write_bundle
from webhooks.serving.tls import ServedCertificate

log = logging.getLogger(__name__)

CONFIGURATION = "tidegate"
SECRET = "tidegate-webhooks-tls"
RENEW_BEFORE = timedelta(days=90)
OVERLAP = timedelta(hours=1)
SETTLE_SECONDS = 5
_SECRET_SECONDS = 10


@dataclass(frozen=True)
class Stored:
    """What the Secret holds. The first authority is the pair's, and the rest are earlier ones."""

    pair: KeyPair
    authorities: list[Certificate]

    @classmethod
    def parse(cls, secret: Json) -> "Stored | None":
        data = {name: b64decode(value) for name, value in (secret.get("data") or {}).items()}
        try:
            stored = cls(KeyPair.parse(data["tls.crt"], data["tls.key"]), read_bundle(data["ca.crt"]))
        except (KeyError, ValueError):
            return None
        return stored if stored.pair.signer(stored.authorities[:1]) else None

    def data(self) -> dict[str, str]:
        files = {
            "tls.crt": self.pair.chain_pem,
            "tls.key": self.pair.key_pem,
            "ca.crt": write_bundle(self.authorities),
        }
        return {name: b64encode(content).decode() for name, content in files.items()}

    def in_force(self, now: datetime) -> list[Certificate]:
        return self.authorities if now < self.pair.issued + OVERLAP else self.authorities[:1]

    def is_due(self, hosts: set[str], now: datetime) -> bool:
        return self.pair.expires - now < RENEW_BEFORE or not self.pair.covers(hosts)


class Rotation:
    def __init__(self, api: Api, served: ServedCertificate) -> None:
        self._api = api
        self._served = served
        self._stored: Stored | None = None
        self._checked_version = ""
        self._checked_at = 0.0
        self._published: tuple[KeyPair, float] | None = None  # First seen in the caBundle, and when.

    async def refresh(self) -> None:
        for _ in range(10):
            try:
                if await self._step():
                    return
            except ApiError as error:
                if error.status != 409:
                    raise
            await asyncio.sleep(0.1)
        raise ClusterError(
            f"something else keeps changing Secret {SECRET} or the caBundle; "
            "if cert-manager owns them, run the webhooks with --cert-dir"
        )

    async def _step(self) -> bool:
        """Makes the next write, or returns True if none is needed."""
        # The configuration is read before the Secret and patched under its resourceVersion, so a slow
        # replica cannot put an older bundle over a newer one.
        configuration = await self._get(WEBHOOK_CONFIGURATIONS, CONFIGURATION)
        version = configuration["metadata"]["resourceVersion"]
        clients = [webhook["clientConfig"] for webhook in configuration.get("webhooks", ())]
        if not clients:
            raise ClusterError(f"the webhook configuration {CONFIGURATION} has no webhooks; {INSTALL}")
        hosts = {_host(client) for client in clients}
        bundles = [read_bundle(b64decode(client.get("caBundle", ""))) for client in clients]
        now = datetime.now(UTC)
        self._served.trusted = _accepted(self._served.pair, hosts, bundles, now)

        changed = version != self._checked_version or not self._stored or self._stored.is_due(hosts, now)
        if changed or time.monotonic() - self._checked_at > _SECRET_SECONDS:
            self._checked_version = ""
            secret = await self._get(SECRETS, SECRET)
            stored = Stored.parse(secret)
            if stored and not self._served.trusted and _accepted(stored.pair, hosts, bundles, now):
                self._serve(stored.pair)
            if stored is None or stored.is_due(hosts, now):
                await self._renew(secret, hosts, bundles[0], stored, now)
                return False
            self._stored = stored
            wanted = stored.in_force(now)
            if any(bundle != wanted for bundle in bundles):
                await self._publish(version, len(clients), wanted)
                return False
            self._checked_version, self._checked_at = version, time.monotonic()

        assert self._stored
        if not self._published or self._published[0] != self._stored.pair:
            self._published = (self._stored.pair, time.monotonic())
        if not self._served.trusted or time.monotonic() - self._published[1] >= SETTLE_SECONDS:
            self._serve(self._stored.pair)
        return True

    def _serve(self, pair: KeyPair) -> None:
        self._served.use(pair)
        self._served.trusted = True

    async def _renew(
        self, secret: Json, hosts: set[str], bundle: list[Certificate], stored: Stored | None, now: datetime
    ) -> None:
        pair, authority = issue(hosts, now)
        # Replicas may be serving any of these, even if the Secret or the caBundle has been emptied.
        earlier = [each for known in (stored, self._stored) if known for each in known.in_force(now)]
        valid = [each for each in dict.fromkeys(earlier + bundle) if each.not_valid_after_utc > now]
        await self._api.replace(SECRETS, {**secret, "data": Stored(pair, [authority, *valid[:4]]).data()})
        log.info("issued a certificate", extra={"fields": {"hosts": sorted(hosts)}})

    async def _publish(self, version: str, webhooks: int, authorities: list[Certificate]) -> None:
        bundle = b64encode(write_bundle(authorities)).decode()
        patch = [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}] + [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
            for index in range(webhooks)
        ]
        await self._api.patch(WEBHOOK_CONFIGURATIONS, CONFIGURATION, patch, kind="json")
        log.info("updated the caBundle", extra={"fields": {"authorities": len(authorities)}})

    async def _get(self, res: Resource, name: str) -> Json:
        try:
            return await self._api.get(res, name, NAMESPACE)
        except ApiError as error:
            if error.status != 404:
                raise
            raise ClusterError(f"this cluster has no {res.kind} named {name}; {INSTALL}") from error


def _host(client: Json) -> str:
    """The name that the API server expects in the certificate."""
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(client["url"]).hostname)


def _accepted(pair: KeyPair | None, hosts: set[str], bundles: list[list[Certificate]], now: datetime) -> bool:
    return pair is not None and pair.expires > now and pair.covers(hosts) and all(map(pair.signer, bundles))
