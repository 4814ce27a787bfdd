"""The same causes, brought about on each kind of kubelet. Every cluster has node-0 and node-1."""

import json
from pathlib import Path

from sandbox import wait_for
from sandbox.builders import IMAGE, container, foreign_pod
from sandbox.horovod import kubelet as process_kubelet
from sandbox.real_nodes.node import KUBELET
from sandbox.reconciler import Reconciler
from sandbox.standin_kubelet import ENDED, is_ready
from sandbox.standin_logind import StandInLogind

NODE, OTHER_NODE = "node-0", "node-1"
GRACE = 300  # longer than any test waits


def script(*words):
    return ["sh", "/contract/pod.sh", *map(str, words)]


def probe(command, **settings):
    return {"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 30, **settings}


class Cluster(Reconciler):
    """Keeps every version of each pod, so that a test can see how one ended after it has gone."""

    resources = ("pods",)
    image = IMAGE

    def __init__(self, box):
        super().__init__(box.api)
        self.box = box
        self.versions = {}

    def affected(self, resource, obj):
        self.versions.setdefault(obj["metadata"]["name"], []).append(obj)
        return ()

    def create(self, name, *program, node=NODE, gpus=0, **fields):
        main = container(gpus, image=self.image, command=script(*program))
        main["readinessProbe"] = probe(["test", "-e", "/tmp/up"])
        main["volumeMounts"] = [{"name": "contract", "mountPath": "/contract"}]
        spec = {
            "containers": [main | fields],
            "volumes": [{"name": "contract", "hostPath": {"path": str(Path(__file__).parent)}}],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE,
        }
        self.api.create(foreign_pod(name, node=node, **spec))
        wait_for(lambda: name in self.versions)

    def pod(self, name):
        return self.versions[name][-1]

    def events(self, name, reason):
        return self.api.list("events", fields=f"involvedObject.name={name},reason={reason}")

    def wait_ready(self, *names):
        wait_for(lambda: all(is_ready(self.pod(name)) for name in names), f"{names} to be ready")

    def wait_ended(self, name):
        wait_for(lambda: self.pod(name)["status"]["phase"] in ENDED, f"{name} to end")
        return self.pod(name)

    def wait_gone(self, name):
        wait_for(lambda: ("default", name) not in self.cache["pods"], f"{name} to go")
        return self.pod(name)


class StandIn(Cluster):
    def wait_stopping(self, name):
        """It sees every deletion, however soon another follows."""

    def lack_gpus(self):
        self.box.kubelet.reject(NODE, reason="OutOfnvidia.com/gpu")

    def cut_off(self):
        self.box.kubelet.set_node_ready(NODE, False)

    def reconnect(self):
        self.box.kubelet.set_node_ready(NODE, True)

    def allow_shutdown(self):
        return lambda: self.box.kubelet.shut_down(NODE)


class Reporting(StandIn):
    """The plain stand-in runs nothing, so it is told what each program would do."""

    def create(self, name, *program, **options):
        if program[0] == "stubborn":
            self.box.kubelet.ignore_sigterm(name)
        super().create(name, *program, **options)
        if program[0] == "exit":
            self.wait_ready(name)
            self.box.kubelet.finish(name, exit_code=program[1])


class Running(StandIn):
    image = process_kubelet.IMAGE


class Real(Cluster):
    def __init__(self, box, cleanups):
        super().__init__(box)
        self._cleanups = cleanups

    def wait_stopping(self, name):
        wait_for(lambda: self.events(name, "Killing"))

    def lack_gpus(self):
        """It sees for itself that a pod asks for more than it has."""

    def cut_off(self):
        self.box.cut_off(NODE)

    def reconnect(self):
        self.box.reconnect(NODE)

    def allow_shutdown(self):
        """Until the test ends, the node has a kubelet that listens to a stand-in for systemd-logind."""
        workspace, usual = self.box.workspace, self.box.nodes[NODE].kubelet
        logind = self._cleanups.enter_context(StandInLogind(workspace.dir / "logind.sock"))
        settings = workspace.write("shutdown.json", json.dumps(KUBELET | {"shutdownGracePeriod": "30s"}))
        usual.stop()
        argv = [*usual.argv, f"--config={settings}"]  # the last one counts
        kubelet = workspace.spawn("shutdown-kubelet", argv, usual.env | logind.env)
        self._cleanups.callback(kubelet.stop)
        kubelet.wait_until(logind.watched.is_set)
        return logind.announce_shutdown
