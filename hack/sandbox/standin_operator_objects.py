"""The pods, Job, Service, ConfigMap and Secret that the stand-in mpi-operator makes for an MPIJob."""

import copy

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sandbox.client import Json

LABEL = "training.kubeflow.org/"
HOSTFILE = "/etc/mpi/hostfile"
SSH_OPTIONS = "-o ConnectionAttempts=10"
RESTART_POLICIES = {"Launcher": "OnFailure", "Worker": "Never"}


def replicas(job: Json) -> int:
    return int(job["spec"]["mpiReplicaSpecs"].get("Worker", {}).get("replicas", 0))


def suspended(job: Json) -> bool:
    return bool(job["spec"].get("runPolicy", {}).get("suspend"))


def worker_name(job: Json, index: int) -> str:
    return f"{job['metadata']['name']}-worker-{index}"


def worker(job: Json, index: int) -> Json:
    name = worker_name(job, index)
    template = _template(job, "Worker", name)
    shift = 1 if job["spec"].get("runLauncherAsWorker") else 0
    template["metadata"]["labels"][LABEL + "replica-index"] = str(index + shift)
    spec = template["spec"]
    search = f"{job['metadata']['name']}.{job['metadata']['namespace']}.svc.cluster.local"
    spec.setdefault("dnsConfig", {}).setdefault("searches", []).append(search)
    main = spec["containers"][0]
    if not main.get("command") and not main.get("args"):
        main["command"] = ["/usr/sbin/sshd", "-De"]
    pod = _owned(job, "v1", "Pod", name, spec=spec)
    pod["metadata"] |= template["metadata"]
    return pod


def launcher(job: Json) -> Json:
    policy = job["spec"].get("runPolicy", {})
    passed_on = ("ttlSecondsAfterFinished", "activeDeadlineSeconds", "backoffLimit")
    spec = {field: policy[field] for field in passed_on if field in policy}
    spec |= {"suspend": suspended(job), "podReplacementPolicy": "Failed", "template": launcher_template(job)}
    return _owned(job, "batch/v1", "Job", f"{job['metadata']['name']}-launcher", spec=spec)


def launcher_template(job: Json) -> Json:
    name = job["metadata"]["name"]
    template = _template(job, "Launcher", f"{name}-launcher")
    slots = str(job["spec"]["slotsPerWorker"])
    env = {
        "OpenMPI": {
            "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
            "OMPI_MCA_orte_default_hostfile": HOSTFILE,
            "OMPI_MCA_plm_rsh_args": SSH_OPTIONS,
            "OMPI_MCA_orte_set_default_slots": slots,
        },
        "Intel": {
            "I_MPI_HYDRA_HOST_FILE": HOSTFILE,
            "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": SSH_OPTIONS,
            "I_MPI_PERHOST": slots,
        },
        "MPICH": {"HYDRA_HOST_FILE": HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": SSH_OPTIONS},
    }[job["spec"]["mpiImplementation"]]
    if job["spec"].get("runLauncherAsWorker"):
        template["metadata"]["labels"][LABEL + "replica-index"] = "0"
    else:
        env |= {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
    template["spec"]["containers"][0]["env"] += [{"name": key, "value": value} for key, value in env.items()]
    modes = {"hostfile": 0o444, "discover_hosts.sh": 0o555}
    items = [{"key": file, "path": file, "mode": mode} for file, mode in modes.items()]
    _mount(template, "mpi-job-config", "/etc/mpi", configMap={"name": f"{name}-config", "items": items})
    return template


def service(job: Json) -> Json:
    name = job["metadata"]["name"]
    spec = {
        "clusterIP": "None",
        "selector": {LABEL + "operator-name": "mpi-operator", LABEL + "job-name": name},
        "publishNotReadyAddresses": bool(job["spec"].get("runLauncherAsWorker")),
    }
    return _owned(job, "v1", "Service", name, spec=spec)


def secret(job: Json) -> Json:
    key = ec.generate_private_key(ec.SECP521R1())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    keys = {"ssh-privatekey": private.decode(), "ssh-publickey": f"{public.decode()}\n"}
    return _owned(job, "v1", "Secret", f"{job['metadata']['name']}-ssh", stringData=keys)


def config_map(job: Json, running: list[str]) -> Json:
    name = job["metadata"]["name"]
    domain = f"{name}.{job['metadata']['namespace']}.svc"
    first = [f"{name}-launcher"] if job["spec"].get("runLauncherAsWorker") else []
    everyone = first + [worker_name(job, index) for index in range(replicas(job))]
    separator = " slots=" if job["spec"]["mpiImplementation"] == "OpenMPI" else ":"
    data = {
        "hostfile": "".join(
            f"{pod}.{domain}{separator}{job['spec']['slotsPerWorker']}\n" for pod in everyone
        ),
        "discover_hosts.sh": "#!/bin/sh\n" + "".join(f"echo {pod}.{domain}\n" for pod in first + running),
    }
    return _owned(job, "v1", "ConfigMap", f"{name}-config", data=data)


def _template(job: Json, role: str, hostname: str) -> Json:
    name = job["metadata"]["name"]
    section = job["spec"]["mpiReplicaSpecs"][role]
    given = section["template"].get("metadata") or {}
    ours = {"operator-name": "mpi-operator", "job-name": name, "job-role": role.lower()}
    labels = (given.get("labels") or {}) | {LABEL + key: value for key, value in ours.items()}
    spec = copy.deepcopy(section["template"]["spec"]) | {
        "hostname": hostname,
        "subdomain": name,
        "restartPolicy": section.get("restartPolicy", RESTART_POLICIES[role]),
    }
    spec["containers"][0].setdefault("env", []).append({"name": "K_MPI_JOB_ROLE", "value": role.lower()})
    template = {"metadata": {"labels": labels, "annotations": given.get("annotations") or {}}, "spec": spec}
    files = {"id_rsa": "ssh-privatekey", "id_rsa.pub": "ssh-publickey", "authorized_keys": "ssh-publickey"}
    source = {"secretName": f"{name}-ssh", "items": [{"key": k, "path": path} for path, k in files.items()]}
    if job["spec"]["sshAuthMountPath"] == "/root/.ssh":
        source["defaultMode"] = 0o600
    _mount(template, "ssh-auth", job["spec"]["sshAuthMountPath"], secret=source)
    return template


def _mount(template: Json, name: str, path: str, **source: Json) -> None:
    template["spec"].setdefault("volumes", []).append({"name": name, **source})
    template["spec"]["containers"][0].setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


def _owned(job: Json, api_version: str, kind: str, name: str, **body: Json) -> Json:
    owner = job["metadata"]
    reference = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "name": owner["name"]}
    reference |= {"uid": owner["uid"], "controller": True, "blockOwnerDeletion": True}
    metadata = {
        "name": name,
        "namespace": owner["namespace"],
        "labels": {"app": owner["name"]},
        "ownerReferences": [reference],
    }
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
