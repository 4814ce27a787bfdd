"""How a waiting gang stands: its place in its queue, the limits in its way, and what sets it apart."""

from admission.model.rules import NO_RULES
from admission.model.shapes import PodInfo
from admission.planner.cluster_state import ClusterState
from admission.planner.quota.usage import QuotaUsage
from admission.planner.state.gang import Gang, Rank
from admission.planner.state.nodes import Scenario
from admission.planner.state.resource_quotas import Shortage


def usages_for(cluster: ClusterState, gang: Gang) -> list[QuotaUsage]:
    return [cluster.quotas.usage(gang.job.queue, pool) for pool in cluster.pools_for(gang)]


def load_of(cluster: ClusterState, queue: str, user: str) -> float:
    """Under fair share, a queue's users go by this, the lowest first."""
    return sum(usage.load_of(user, Scenario.AT_MINIMUM) for usage in cluster.quotas.of_queue(queue))


def place_of(cluster: ClusterState, gang: Gang) -> tuple[int, float, Rank]:
    """Among its queue's waiting gangs. The lowest goes first."""
    fair = cluster.queue_policy(gang).half_life
    return -gang.priority, load_of(cluster, gang.job.queue, gang.job.user) if fair else 0.0, gang.rank


def quota_left(cluster: ClusterState, gang: Gang, pool: str, scenario: Scenario) -> float:
    """What is left for a gang below all limits, its user's too."""
    return cluster.quotas.peek(gang.job.queue, pool).available(scenario, gang.job.user)


def is_at_user_limit(
    cluster: ClusterState, gang: Gang, pool: str, scenario: Scenario = Scenario.AT_MINIMUM
) -> bool:
    """Whether a waiting gang must wait for its own user's jobs."""
    queue, user = gang.job.queue, cluster.lane_of(gang)
    return bool(user) and (
        cluster.quotas.job_limit_reached(queue, user) is not None
        or cluster.charge(gang, pool) > cluster.quotas.peek(queue, pool).available_to(user, scenario)
    )


def may_ask(cluster: ClusterState, gang: Gang, pool: str, now: float) -> bool:
    """For more nodes."""
    return pool in cluster.prospective.models and not gang.shortfall_in(pool, now)


def shortage_of(cluster: ClusterState, gang: Gang, scenario: Scenario, *others: Gang) -> Shortage | None:
    """What its namespace's ResourceQuotas lack for the gang at its minimum, beside those of them."""
    if gang.key.namespace not in cluster.cache.resource_quotas.namespaces:
        return None
    sets = (
        pair for it in (gang, *others) for pair in zip(it.resolved.pod_infos, it.job.pod_sets, strict=True)
    )
    return cluster.cache.resource_quotas.shortage(
        [(info, each.min) for info, each in sets if each.min], scenario
    )


def is_repelled(cluster: ClusterState, info: PodInfo) -> bool:
    """Whether any pod's anti-affinity selects such a pod."""
    for term, _ in cluster.cache.pods.terms_against(info):
        if term.selects(info.namespace, info.labels, cluster.surroundings.namespaces.get(info.namespace, {})):
            return True
    return False


def is_special(cluster: ClusterState, gang: Gang, now: float) -> bool:
    """Whether its history, labels, name or user set it apart from the other gangs with its demand."""
    if gang.failures.avoid or gang.status.shortfalls or not gang.may_evict(now):
        return True
    pools = cluster.pools_for(gang) if cluster.lane_of(gang) else ()
    if any(is_at_user_limit(cluster, gang, pool, Scenario.NOW) for pool in pools):
        return True
    own = (gang.key.name,)
    for info in gang.resolved.pod_infos:
        named = (term for term in info.rules.terms() if any(each.values == own for each in term.selector))
        if is_repelled(cluster, info) or (
            info.rules is not NO_RULES and cluster.cache.pods.candidates_for(named)[0]
        ):
            return True
    return False
