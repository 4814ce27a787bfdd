"""How a command starts, stops, logs and reports, with no cluster."""

import asyncio
import json
import logging
import signal

import click
import pytest

from admission.cluster.credentials import load_credentials
from admission.cluster.errors import ApiError, ClusterError
from admission.cluster.logs import JsonFormatter
from tidegate.options import ADDRESS, run


@pytest.mark.parametrize(
    ("text", "address"), [("localhost:80", ("localhost", 80)), ("[::1]:65535", ("::1", 65535))]
)
def test_an_address(text, address):
    assert ADDRESS(text) == address


@pytest.mark.parametrize(
    "text", ["", "8080", ":8080", "host:", "host:0", "host:65536", "host:-1", "host:http", "fd00::1", "[::1]"]
)
def test_not_an_address(text):
    with pytest.raises(click.BadParameter, match="is not HOST:PORT"):
        ADDRESS(text)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_a_command_clean_up_and_exit_with_0(number):
    cleaned = []

    async def command():
        try:
            signal.raise_signal(number)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    with pytest.raises(click.exceptions.Exit) as ended:
        run(command())
    assert (ended.value.exit_code, cleaned) == (0, [True])


def test_a_cluster_error_in_a_task_becomes_one_line():
    async def command():
        async with asyncio.TaskGroup():
            raise ClusterError("two\nlines")

    with pytest.raises(click.ClickException, match=r"^two lines$"):
        run(command())


@pytest.mark.parametrize("content", [None, "", "{", "[1]", "contexts: []"])
def test_a_missing_or_malformed_kubeconfig_is_named(content, tmp_path, monkeypatch):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(path))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(ClusterError, match=str(path)):
        load_credentials(None)


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"<html>\nBad gateway\xff</html>"])
def test_an_answer_that_is_no_status_object_is_still_an_error(body):
    error = ApiError.from_response(502, body, retry_after="Fri, 25 Dec 2026 00:00:00 GMT")
    assert (error.status, error.reason, error.retry_after) == (502, "BadGateway", 0)


def test_a_users_text_cannot_forge_a_log_line_or_field():
    fields = {"job": 'a"\n{"level": "error"}', "event": "other"}
    line = JsonFormatter().format(logging.makeLogRecord({"msg": "admitted", "name": "x", "fields": fields}))
    assert "\n" not in line
    assert json.loads(line).items() >= {"event": "admitted", "job": fields["job"], "event_": "other"}.items()
