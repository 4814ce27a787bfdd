"""Somebody else's mutating webhook."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox import wait_for
from sandbox.builders import container, foreign_pod, manifest
from sandbox.control_plane import encode

IS_WORKER = (
    "![object.metadata.?name, object.metadata.?generateName].exists(it, it.orValue('').contains('-launcher'))"
)


class Patcher(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        body = json.dumps(review | {"response": response | {"patch": encode(json.dumps(self.server.patch))}})
        self.server.called = True
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@contextmanager
def patching_workers(box, patch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(box.workspace.write("mesh.pem", "".join(box.control_plane.authority.issue("mesh"))))
    with ThreadingHTTPServer(("127.0.0.1", 0), Patcher) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.patch, server.called = patch, False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        webhook = {
            "name": "mesh.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": encode(box.control_plane.authority.certificate),
            },
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
            ],
            "matchConditions": [{"name": "worker", "expression": IS_WORKER}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        kind = "MutatingWebhookConfiguration"
        box.api.create(manifest("admissionregistration.k8s.io/v1", kind, "mesh", webhooks=[webhook]))
        probe = foreign_pod("probe", containers=[container(resources={"requests": {"cpu": 1}})])
        wait_for(lambda: box.api.create(probe, dryRun="All") and server.called)
        yield
        box.api.delete("mutatingwebhookconfigurations", "mesh")
        server.shutdown()
