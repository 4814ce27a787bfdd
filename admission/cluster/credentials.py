"""Where the API server is and who we are to it, as the `kubernetes` library's loaders read them."""

import logging
import os
import ssl
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from admission.cluster.errors import ClusterError
from admission.cluster.proxies import proxy_for

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    context: str | None
    namespace: str
    server: str
    server_name: str | None
    proxy: str | None
    tls: ssl.SSLContext
    authorization: str | None = field(repr=False)


def load_credentials(context: str | None) -> Credentials:
    """Reads the kubeconfig, or else the pod's service account. Blocks while an exec plugin runs."""
    from kubernetes import client, config

    paths = os.environ.get("KUBECONFIG") or "~/.kube/config"
    has_file = any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep))
    if not has_file and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise ClusterError(f"no kubeconfig at {paths}; set KUBECONFIG to the file that kubectl uses")

    found = client.Configuration(proxy="")  # So that only a kubeconfig's proxy-url sets it.
    # The loader logs a failed exec plugin and carries on without credentials. Make that an error.
    logging.root.addFilter(_raise_loader_error)
    try:
        if has_file:
            merged = config.kube_config.KubeConfigMerger(paths).config
            loader = config.kube_config.KubeConfigLoader(merged, context, config_base_path=None)
            loader.load_and_set(found)
            context = loader.current_context["name"]
            namespace = loader.current_context["context"].get("namespace") or "default"
        else:
            config.load_incluster_config(found, try_refresh_token=False)
            namespace = _POD_NAMESPACE.read_text().strip()
        certificate = (found.cert_file, found.key_file) if found.cert_file else None
        files = [path for path in (found.ssl_ca_cert, found.cert_file) if path]
        contents = b"".join(Path(path).read_bytes() for path in files)
        tls = _tls(found.ssl_ca_cert, certificate, found.verify_ssl, contents)
        proxy = found.proxy or proxy_for(found.host)
    except Exception as error:  # A malformed kubeconfig makes the loader raise almost anything.
        source = paths if has_file else "the pod's service account"
        raise ClusterError(
            f"cannot load credentials from {source}: {error}; check them with `kubectl config view --minify`"
        ) from error
    finally:
        logging.root.removeFilter(_raise_loader_error)

    if proxy and not proxy.lower().startswith(("http://", "https://")):
        raise ClusterError(
            f"the proxy for {found.host} is not an http:// or https:// one, and Tidegate speaks to no other; "
            "change HTTPS_PROXY or the kubeconfig's proxy-url, or add the server to NO_PROXY"
        )
    return Credentials(
        context=context,
        namespace=namespace,
        server=found.host,
        server_name=found.tls_server_name,
        proxy=proxy,
        tls=tls,
        authorization=found.api_key.get("BearerToken", "").strip() or None,
    )


def _raise_loader_error(record: logging.LogRecord) -> bool:
    if record.module == "kube_config" and record.levelno >= logging.ERROR:
        raise ClusterError(record.getMessage())
    return True


@lru_cache(maxsize=4)
def _tls(
    authority: str | None, certificate: tuple[str, str] | None, verify: bool, _contents: bytes
) -> ssl.SSLContext:
    """Connections are pooled by context, so the same one is returned until the files change."""
    tls = ssl.create_default_context(cafile=authority)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' authorities lack key identifiers.
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if certificate:
        tls.load_cert_chain(*certificate)
    return tls
