"""Runs the commands inside the test's process, which saves each a second of imports."""

import json

from click.testing import CliRunner

from tidegate.cli import main


class Cli:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig

    def __call__(self, line, code=0):
        """With a `code` of None, any exit code will do."""
        env = {"KUBECONFIG": str(self.kubeconfig)}
        result = CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)
        assert code in (None, result.exit_code), result.output
        return result

    def json(self, line, code=0):
        return json.loads(self(f"{line} -o json", code).stdout)

    def error(self, line):
        [message] = self(line, 1).stderr.splitlines()
        return message
