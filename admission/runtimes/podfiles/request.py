"""Does what the kubelet would do for an httpGet or tcpSocket action. See request.sh."""

import http.client
import json
import os
import socket
import ssl
import sys
from typing import Any, Dict


def succeeds(handler: Dict[str, Any]) -> bool:
    action = handler.get("httpGet") or handler["tcpSocket"]
    host, port = action.get("host") or os.environ["TIDEGATE_POD_IP"], int(action["port"])
    if "tcpSocket" in handler:
        socket.create_connection((host, port)).close()
        return True
    connection = http.client.HTTPConnection(host, port)
    if action.get("scheme") == "HTTPS":  # like the kubelet, this does not verify the pod's certificate
        connection = http.client.HTTPSConnection(host, port, context=ssl._create_unverified_context())
    headers = {header["name"]: header["value"] for header in action.get("httpHeaders") or ()}
    connection.request("GET", "/" + action.get("path", "").lstrip("/"), headers=headers)
    return 200 <= connection.getresponse().status < 400


if __name__ == "__main__":
    sys.exit(0 if succeeds(json.loads(sys.argv[1])) else 1)
