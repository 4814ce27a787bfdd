"""The HTTPS server in front of kopf.

kopf's own server allows unknown paths, refuses bodies over 1 MiB, and drops calls to reload a certificate.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from ssl import SSLContext
from typing import Any

import kopf
import orjson
from aiohttp import web
from prometheus_client import Counter, Histogram

from admission.cluster.probes import serve
from webhooks.reviews.handlers import REFUSED, WEBHOOKS

log = logging.getLogger(__name__)

SECONDS = Histogram(
    "tidegate_webhook_seconds",
    "Time taken to answer a review.",
    ["webhook"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)
REVIEWS = Counter("tidegate_webhook_reviews_total", "Reviews, by result.", ["webhook", "result"])

# The API server takes 3 MiB. A review adds the stored object, and may spell a character in six bytes.
_MAX_BODY = 32 * 2**20
_DRAIN_SECONDS = 1


class Server:
    def __init__(self) -> None:
        self.accepting = False

    @asynccontextmanager
    async def serving(
        self, listen: tuple[str, int], tls: SSLContext, review: kopf.WebhookFn
    ) -> AsyncIterator[None]:
        app = web.Application(client_max_size=_MAX_BODY)
        for path in WEBHOOKS:
            app.router.add_post(f"/{path}", partial(self._answer, review, path))
            SECONDS.labels(path)
            for result in ("allowed", "refused", "error"):
                REVIEWS.labels(path, result)
        async with serve(app, listen, tls):
            self.accepting = True
            log.info("serving webhooks", extra={"fields": {"host": listen[0], "port": listen[1]}})
            try:
                yield
            finally:
                # The API server does not resend a review whose connection closes under it. So for a
                # moment keep answering, and ask it to close each connection that it is using.
                self.accepting = False
                await asyncio.sleep(_DRAIN_SECONDS)

    async def _answer(self, review: kopf.WebhookFn, path: str, request: web.Request) -> web.Response:
        started = time.perf_counter()
        result = "error"
        try:
            answer = await review(parse_review(path, await request.read()), webhook=path)
            if answer["response"]["allowed"]:
                result = "allowed"
            elif (answer["response"].get("status") or {}).get("code") == REFUSED:
                result = "refused"
            response = web.Response(body=orjson.dumps(answer), content_type="application/json")
        finally:
            REVIEWS.labels(path, result).inc()
            SECONDS.labels(path).observe(time.perf_counter() - started)
        if not self.accepting:
            response.force_close()
        return response


def parse_review(path: str, body: bytes) -> Any:
    """kopf would allow, unchanged, a review that no handler matches. Those are turned away here."""
    served = {(each.api_version, each.plural) for each in WEBHOOKS[path].resources}
    try:
        review = orjson.loads(body)
        request = review["request"]
        target = request["resource"]
        api_version = f"{target['group']}/{target['version']}".removeprefix("/")
        expected = (
            (api_version, target["resource"]) in served
            and request["operation"] in ("CREATE", "UPDATE")
            and not request.get("subResource")
            and isinstance(request["userInfo"], dict)
            and isinstance(request["object"]["metadata"], dict)
        )
    except (ValueError, KeyError, TypeError):
        expected = False
    if not expected:
        plurals = " or ".join(each.plural for each in WEBHOOKS[path].resources)
        raise web.HTTPBadRequest(text=f"/{path} takes an AdmissionReview of a write to {plurals}\n")
    # kopf remembers every object for ever, unless it is being created. Handlers look at `old` instead.
    request["operation"] = "CREATE"
    request["resource"] = {"group": "", "version": "v1", "resource": "pods"}  # See `register`.
    return review
