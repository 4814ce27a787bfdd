"""Random nodes and pod specs, from so few values that they often collide. The API server accepts them all."""

from admission.model import keys
from admission.model.selectors import REQUIRED
from sandbox import nodes
from sandbox.builders import container, manifest

NAMESPACES = ("plain", "limited")
LIMIT_RANGE = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "300m", "memory": "200Mi"}}]}
RUNTIME_CLASSES = (
    manifest(
        "node.k8s.io/v1",
        "RuntimeClass",
        "heavy",
        handler="heavy",
        overhead={"podFixed": {"cpu": "250m", "memory": "120Mi"}},
    ),
    manifest(
        "node.k8s.io/v1",
        "RuntimeClass",
        "choosy",
        handler="choosy",
        overhead={"podFixed": {"cpu": "1"}},
        scheduling={
            "nodeSelector": {"sandboxed": "yes"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        },
    ),
)
NODE_LABELS = {"zone": ("a", "b", "c"), "disk": ("ssd", ""), "tier": ("1", "5", "010", "x")}
TAINT_KEYS, TAINT_VALUES = ("dedicated", "gpu"), ("", "training")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
APPS = ("red", "green", "blue")
HUGE_PAGES, NIC = "hugepages-2Mi", "example.com/nic"
# For each resource, what a container may ask for, in several notations.
SHARED = {
    "cpu": ("0", "100m", "0.25", "0.3333", "1", "1e0"),
    "memory": ("0", "100M", "129e6", "0.5Gi", "1G", "1500m"),
    "ephemeral-storage": ("1Gi", "3G"),
}
EXCLUSIVE = {keys.GPU: ("0", "1", "2", "2000m"), NIC: ("1",), HUGE_PAGES: ("2Mi", "64Mi")}
ENOUGH_FOR_ANY_CONTAINER = {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "3Gi"}


def some(rng, options, chance):
    return [option for option in options if rng.random() < chance]


def node(rng, name):
    labels = {key: rng.choice(NODE_LABELS[key]) for key in some(rng, NODE_LABELS, 0.75)}
    resources = {
        "cpu": rng.choice(("3", "7500m", "16")),
        "memory": rng.choice(("3Gi", "8G", "32Gi")),
        "ephemeral-storage": rng.choice(("6Gi", "1Ti")),
        "pods": rng.choice((2, 4, 110, 110)),
    }
    resources |= dict(some(rng, ((NIC, 3), (HUGE_PAGES, "256Mi")), 0.7))
    taints = [
        {"key": key, "value": rng.choice(TAINT_VALUES), "effect": rng.choice(EFFECTS)}
        for key in some(rng, TAINT_KEYS, 0.2)
    ]
    labels |= {"sandboxed": rng.choice(("yes", "no"))}
    made = nodes.node(name, rng.choice((0, 4, 8, 8)), labels=labels, resources=resources, taints=taints)
    made["spec"]["unschedulable"] = rng.random() < 0.08
    if rng.random() < 0.05:
        made["status"]["conditions"] = [nodes.ready_condition(False)]
        made["spec"]["taints"] = nodes.taints_when(False, taints)
    return made


def _container(rng, name, chance):
    requests, limits = {}, {}
    for resource in some(rng, SHARED, chance):
        form = rng.choice(("request", "limit", "both"))
        (limits if form == "limit" else requests)[resource] = rng.choice(SHARED[resource])
        if form == "both":
            limits[resource] = ENOUGH_FOR_ANY_CONTAINER[resource]
    for resource in some(rng, EXCLUSIVE, chance / 3):
        limits[resource] = rng.choice(EXCLUSIVE[resource])
    if HUGE_PAGES in limits and "memory" not in requests | limits:
        requests["memory"] = "10Mi"
    return container(name=name, resources={"requests": requests, "limits": limits})


def resources(rng, namespace, chance=0.6):
    """The part of a pod spec that says how much it needs."""
    spec = {
        "containers": [_container(rng, f"app-{i}", chance) for i in range(rng.randint(1, 2))],
        "initContainers": [
            _container(rng, f"init-{i}", chance) | rng.choice(({}, {"restartPolicy": "Always"}))
            for i in range(rng.choice((0, 0, 1, 2, 3)))
        ],
    }
    if rng.random() < 0.3:
        spec["runtimeClassName"] = rng.choice(RUNTIME_CLASSES)["metadata"]["name"]
    if rng.random() < chance / 2:
        spec["resources"] = _pod_level(rng, namespace, spec["containers"] + spec["initContainers"])
    return spec


def _pod_level(rng, namespace, containers):
    whole = {"cpu": "5500m", "memory": "6Gi"}
    requests, limits = (dict(some(rng, whole.items(), 0.5)) for _ in range(2))
    if rng.random() < 0.4:
        limits |= {"memory": "6Gi", HUGE_PAGES: "320Mi"}
    if namespace == "limited":
        # The API server would total the containers as written, and refuse the pod once its defaults add more.
        named = {name for each in containers for part in each["resources"].values() for name in part}
        requests |= {name: amount for name, amount in whole.items() if name in named}
    return {"requests": requests, "limits": limits}


def _add_ports(rng, spec):
    host_network = spec["hostNetwork"] = rng.random() < 0.3
    number = rng.choice((7000, 7001))
    port = {"containerPort": number, "protocol": rng.choice(("TCP", "TCP", "UDP"))}
    if not host_network:
        port |= {"hostPort": number} | rng.choice(({}, {"hostIP": "127.0.0.2"}, {"hostIP": "127.0.0.3"}))
    rng.choice(spec["containers"] + spec["initContainers"])["ports"] = [port]


def _expression(rng, labels, operators):
    key, operator = rng.choice(list(labels)), rng.choice(operators)
    if operator in ("Gt", "Lt"):
        return {"key": "tier", "operator": operator, "values": [rng.choice(("1", "5", "9"))]}
    values = rng.sample(labels[key], rng.randint(1, 2)) if operator in ("In", "NotIn") else []
    return {"key": key, "operator": operator, "values": values}


def _node_term(rng, node_names):
    operators = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
    expressions = [_expression(rng, NODE_LABELS, operators) for _ in range(rng.choice((0, 1, 1, 1, 2)))]
    term = {"matchExpressions": expressions} if expressions else {}
    if rng.random() < 0.25:
        operator, name = rng.choice(("In", "NotIn")), rng.choice(node_names)
        term["matchFields"] = [{"key": "metadata.name", "operator": operator, "values": [name]}]
    return term


def _anti_affinity_term(rng):
    expression = _expression(rng, {"app": APPS}, ("In", "In", "NotIn", "Exists", "DoesNotExist"))
    selectors = (
        {"labelSelector": {"matchLabels": {"app": rng.choice(APPS)}}},
        {"labelSelector": {"matchExpressions": [expression]}},
        {"labelSelector": {}, rng.choice(("matchLabelKeys", "mismatchLabelKeys")): ["app"]},
    )
    scopes = ({}, {"namespaces": [rng.choice(NAMESPACES)]}, {"namespaceSelector": {}})
    return {"topologyKey": keys.HOSTNAME} | rng.choice(selectors) | rng.choice(scopes)


def _toleration(rng):
    key, effect = rng.choice(TAINT_KEYS), {"effect": rng.choice(("", "", *EFFECTS))}
    forms = ({"operator": "Exists"}, {"key": key, "operator": "Exists"})
    return effect | rng.choice((*forms, {"key": key, "value": rng.choice(TAINT_VALUES)}))


def pod_template(rng, namespace, node_names):
    spec, affinity = resources(rng, namespace, 0.35), {}
    if rng.random() < 0.3:
        _add_ports(rng, spec)
    spec["nodeSelector"] = {key: rng.choice(NODE_LABELS[key]) for key in some(rng, NODE_LABELS, 0.08)}
    spec["tolerations"] = [_toleration(rng) for _ in range(rng.randint(0, 2))]
    if rng.random() < 0.5:
        terms = [_node_term(rng, node_names) for _ in range(rng.randint(1, 2))]
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    if rng.random() < 0.25:
        affinity["podAntiAffinity"] = {REQUIRED: [_anti_affinity_term(rng)]}
    labels = {"app": rng.choice(APPS)} if rng.random() < 0.8 else {}
    return {"metadata": {"labels": labels}, "spec": spec | {"affinity": affinity}}
