"""A small blocking client for the API server: plain JSON in, plain JSON out.

A resource is named by its plural ("pods", "mpijobs"); an object that is sent names itself by its kind.
"""

from __future__ import annotations

import builtins
import threading
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import orjson
import urllib3

from sandbox.waiting import wait_for

Json = dict[str, Any]

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class _Resource(NamedTuple):
    prefix: str
    plural: str
    kind: str
    namespaced: bool


class Client:
    def __init__(self, url: str, ca_file: Path, token: str) -> None:
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "sandbox"}
        self._pool = urllib3.connection_from_url(
            url,
            ca_certs=str(ca_file),
            maxsize=16,
            timeout=60,
            retries=urllib3.Retry(connect=0, read=1, status=10, status_forcelist=[429], allowed_methods=None),
        )
        self._resources: dict[str, _Resource] = {}
        self._last = threading.local()

    @property
    def warnings(self) -> builtins.list[str]:
        """The warnings that came with this thread's last answer."""
        return [orjson.loads(header.split(" ", 2)[2]) for header in self._last.headers.getlist("Warning")]

    def get(self, resource: str, name: str, namespace: str = "default") -> Json:
        return self.request("GET", self.path(resource, name, namespace))

    def find(self, resource: str, name: str, namespace: str = "default") -> Json | None:
        try:
            return self.get(resource, name, namespace)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def list(
        self, resource: str, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> builtins.list[Json]:
        """Without a namespace, from all of them."""
        path = self.path(resource, None, namespace)
        return list(self.request("GET", path, labelSelector=labels, fieldSelector=fields)["items"])

    def create(self, obj: Json, **query: str) -> Json:
        created = self.request("POST", self._path_of(obj, None), obj, None, **query)
        if obj["kind"] == "PriorityClass" and "dryRun" not in query:
            wait_for(lambda: self._admission_knows_class(obj["metadata"]["name"]))
        return created

    def _admission_knows_class(self, name: str) -> bool:
        """The Priority plugin reads only its cache, which lags behind a write."""
        spec = {"containers": [{"name": "probe", "image": "probe"}], "priorityClassName": name}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "probe-"}, "spec": spec}
        try:
            self.create(pod, dryRun="All")
        except ApiError as error:
            return "no PriorityClass" not in str(error)
        return True

    def replace(self, obj: Json, subresource: str = "", **query: str) -> Json:
        return self.request(
            "PUT", self._path_of(obj, obj["metadata"]["name"], subresource), obj, None, **query
        )

    def apply(self, obj: Json, manager: str = "sandbox") -> Json:
        """Server-side apply, forcing conflicts."""
        path = self._path_of(obj, obj["metadata"]["name"])
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.request("PATCH", path, obj, headers, fieldManager=manager, force="true")

    def patch(
        self,
        resource: str,
        name: str,
        patch: Json | builtins.list[Json],
        namespace: str = "default",
        subresource: str = "",
    ) -> Json:
        """A merge patch, or a JSON patch if given a list."""
        headers = {"Content-Type": f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"}
        return self.request("PATCH", self.path(resource, name, namespace, subresource), patch, headers)

    def delete(
        self, resource: str, name: str, namespace: str = "default", grace: int | None = None, uid: str = ""
    ) -> None:
        """Deleting what is already gone is no error."""
        options = {
            "gracePeriodSeconds": grace,
            "propagationPolicy": "Background",
            "preconditions": {"uid": uid or None},
        }
        try:
            self.request("DELETE", self.path(resource, name, namespace), options)
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    def evict(self, pod: str, namespace: str = "default") -> None:
        """What `kubectl drain` does to each pod."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.request("POST", self.path("pods", pod, namespace, "eviction"), eviction)

    def watch(self, resource: str, version: str) -> urllib3.BaseHTTPResponse:
        """Changes in all namespaces since this resource version, one JSON event a line."""
        query = urlencode({"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"})
        path = f"{self.path(resource)}?{query}"
        return self._pool.urlopen("GET", path, headers=self._headers, preload_content=False, timeout=None)

    def ready(self) -> bool:
        try:
            return self._pool.urlopen("GET", "/readyz", headers=self._headers).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def request(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None, **query: str
    ) -> Json:
        response = self._pool.urlopen(
            method,
            f"{path}?{urlencode(query)}" if query else path,
            body=None if body is None else orjson.dumps(body),
            headers=self._headers | {"Content-Type": "application/json"} | (headers or {}),
        )
        self._last.headers = response.headers
        is_json = "json" in response.headers.get("Content-Type", "")
        answer: Json = orjson.loads(response.data) if is_json else {"message": response.data.decode()}
        if response.status >= 400:
            raise ApiError(response.status, answer.get("message", ""))
        return answer

    def path(
        self, resource: str, name: str | None = None, namespace: str | None = None, subresource: str = ""
    ) -> str:
        found = self._resources.get(resource) or wait_for(
            lambda: self._discover().get(resource), f"the API server to serve {resource}", timeout=15
        )
        scope = f"namespaces/{namespace}" if namespace and found.namespaced else None
        return "/".join(filter(None, [found.prefix, scope, found.plural, name, subresource]))

    def resources(self) -> set[str]:
        """The plurals and kinds that are served now."""
        return set(self._discover())

    def _path_of(self, obj: Json, name: str | None, subresource: str = "") -> str:
        return self.path(obj["kind"], name, obj["metadata"].get("namespace", "default"), subresource)

    def _discover(self) -> dict[str, _Resource]:
        resources: dict[str, _Resource] = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": DISCOVERY})["items"]:
                for version in group["versions"]:  # the preferred one comes first
                    prefix = "/".join(filter(None, [root, group["metadata"].get("name"), version["version"]]))
                    for entry in version.get("resources", []):
                        kind = entry["responseKind"]["kind"]
                        found = _Resource(prefix, entry["resource"], kind, entry["scope"] == "Namespaced")
                        resources.setdefault(found.plural, found)
                        resources.setdefault(found.kind, found)
        self._resources = resources
        return resources
