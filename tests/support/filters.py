"""kube-scheduler's filters for the in-memory cluster: slow, plain, and with none of the planner's code."""

from collections import Counter

from admission.model.selectors import matches


def _has_affinity_for(node, shape):
    terms = shape.terms is None or any(matches(term, node.labels) for term in shape.terms)
    return terms and matches(shape.selector, node.labels)


def lets_on(node, shape):
    tolerated = all(any(each.tolerates(taint) for each in shape.tolerations) for taint in node.taints)
    reached = all(any(matches(term, node.labels) for term in each.terms) for each in shape.confinements)
    return reached and node.ready and not node.cordoned and tolerated and _has_affinity_for(node, shape)


def _selects(term, info):
    return term.selects(info.namespace, info.labels, {})


def _near(one, other, key):
    return key in one.labels and one.labels[key] == other.labels.get(key)


def repelled(info, node, placed):
    """`placed` are the other pods, each with its node."""
    return any(
        _selects(term, selected) and _near(node, theirs, term.key)
        for other, theirs in placed
        for holder, selected in ((info, other), (other, info))
        for term in holder.rules.anti_affinity
    )


def attracted(info, node, placed):
    terms = info.rules.affinity
    anchors = [theirs for other, theirs in placed if all(_selects(term, other) for term in terms)]
    if any(term.key in each.labels for term in terms for each in anchors):
        return all(any(_near(node, each, term.key) for each in anchors) for term in terms)
    return all(term.key in node.labels and _selects(term, info) for term in terms)


def skew(spread, info, placed, nodes):
    """Between the fullest domain and the emptiest."""
    key = spread.term.key
    counted = [each for each in nodes if key in each.labels and _has_affinity_for(each, info.shape)]
    counts = Counter(dict.fromkeys((each.labels[key] for each in counted), 0))
    counts.update(
        node.labels[key] for other, node in placed if node in counted and _selects(spread.term, other)
    )
    return max(counts.values()) - min(counts.values())
