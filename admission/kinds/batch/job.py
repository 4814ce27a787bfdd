"""The batch Job: one set of pods. An Indexed one that runs torchrun can be elastic."""

from admission.cluster.resources import BATCH_JOBS
from admission.kinds.base import Get, JobKind
from admission.kinds.batch import progress
from admission.kinds.shared import validation
from admission.kinds.shared.edits import refuse_change
from admission.kinds.shared.kubeflow import MAX_HOSTNAME
from admission.kinds.shared.marks import job_key, read_job, status_of, worker_range
from admission.kinds.shared.resizing import submitted_replicas, warn_if_ranged, with_wish
from admission.kinds.shared.review import as_stored
from admission.kinds.shared.steps import UNLABEL, Step, step
from admission.kinds.shared.templates import Section, read_template
from admission.model import keys
from admission.model.errors import InvalidField
from admission.model.jobs import Job, PodSet
from admission.model.keys import Json
from admission.model.metadata import annotations_of, nested, owner_of, section, value_at
from admission.model.pods import WORKERS, Member, Role
from admission.model.reasons import State
from admission.model.status import Status
from admission.runtimes.torchrun.ranges import Wish, read_range
from admission.runtimes.torchrun.runtime import TORCHRUN

_POD_SET = "pod"
_CONTROLLER_UID = "batch.kubernetes.io/controller-uid"
_RIGID = "only a Job with completionMode Indexed, and as many completions as parallelism, can be resized"


class BatchJob(JobKind):
    name = title = "Job"
    resource = BATCH_JOBS
    operator = "the Job controller"
    name_label = progress.JOB_NAME
    runtime = TORCHRUN
    echoes = ("Suspended", "Resumed", "SuccessfulCreate", "SuccessfulDelete")

    def sections(self, job: Json) -> list[Section]:
        return [Section(_POD_SET, "pod", "spec.template.spec", job["spec"].get("template") or {})]

    def parse(self, job: Json) -> Job:
        metadata, spec, status = job["metadata"], job["spec"], status_of(job)
        template = read_template(
            metadata["namespace"], self.sections(job)[0], {progress.JOB_NAME: metadata["name"]}
        )
        elastic, independent, procs = (
            bool(status.declared),
            progress.is_independent(spec),
            status.procs_per_worker or 1,
        )
        replicas = (
            progress.parallelism(spec) if elastic else progress.pods_needed(spec, job.get("status") or {})
        )
        success, failure = (
            progress.condition_among(job, each) for each in (progress.SUCCESS, progress.FAILURE)
        )
        pods = PodSet(
            _POD_SET,
            template,
            *worker_range(replicas, procs, status.declared),
            on_loss="replace" if elastic or independent else "requeue",
            ordinal_limit=min(2**31, int(10 ** (MAX_HOSTNAME - len(f"{metadata['name']}-")))),
            independent=independent,
            called="pod",
        )
        return read_job(
            job,
            self.name,
            status,
            pod_sets=(pods,),
            replicas=replicas,
            procs_per_worker=procs,
            runtime=TORCHRUN if elastic else None,
            operator=self.operator,
            priority_class=template.priority_class,
            suspended=self.is_suspended(job),
            finished=bool(success or failure),
            succeeded=bool(success),
            failure=failure and failure.get("reason"),
        )

    def role_of(self, pod_metadata: Json) -> Role | None:
        owner = owner_of(pod_metadata, "Job")
        if not (name := owner.get("name") or pod_metadata["labels"].get(progress.JOB_NAME)):
            return None
        return Role(
            job_key(pod_metadata["namespace"], name, self.name),
            member=Member(_POD_SET, (progress.index_of(pod_metadata),)),
            owner=owner.get("uid") or pod_metadata["labels"].get(_CONTROLLER_UID, ""),  # if it is an orphan
            tracked=progress.is_tracked(pod_metadata),
        )

    def complete_spec(self, job: Json, status: Status, was: Job | None) -> tuple[Status, list[str]]:
        spec, [pods] = job["spec"], self.sections(job)
        validation.check_manager(job, spec, "spec", "kubernetes.io/job-controller")
        validation.check_pod_spec(pods)
        if progress.parallelism(spec) < 1:
            problem = (
                f'is {spec["parallelism"]}; write at least 1, and to pause the job, set {keys.PAUSED}: "true"'
            )
            raise InvalidField("spec.parallelism", problem)
        submitted = submitted_replicas(status, spec.get("parallelism"))
        uniform = spec.get("completions") == spec.get("parallelism") and not progress.is_independent(spec)
        if status.declared or (uniform and spec.get("completionMode") == "Indexed"):
            wish = read_range(annotations_of(job), pods.spec, pods.field, submitted)
        else:
            wish = Wish(None, warnings=tuple(warn_if_ranged(job, [pods], _RIGID)))
        status, replicas = with_wish(status, was, wish, submitted)
        if was and was.elastic != bool(replicas):
            problem = "whether a Job is elastic is fixed when it is created; delete it and submit it again"
            raise InvalidField(f"metadata.annotations[{keys.MIN_NP}]", problem)
        if replicas:
            _make_elastic(spec, self.resized(replicas))
        progress.excuse_disruptions(spec)
        parsed = as_stored(self, job, status)
        validation.check_size(parsed, "spec.parallelism")
        if parsed.elastic and parsed.max_workers > parsed.workers.ordinal_limit:
            problem = f"makes a pod's host name longer than {MAX_HOSTNAME} characters; shorten it"
            raise InvalidField("metadata.name", problem)
        return status, list(wish.warnings)

    def check_edit(self, job: Json, old: Json, was: Job, status: Status) -> None:
        progress.keep_failure_policy(job["spec"], old["spec"])
        if was.state is State.ADMITTED:
            for name in ("parallelism", "completions"):
                refuse_change(job, old, f"spec.{name}")

    def resized(self, replicas: int) -> Json:
        return {"parallelism": replicas, "completions": replicas}

    def creation_failures(self, job: Job) -> dict[int, str]:
        return {WORKERS: f"involvedObject.uid={job.uid},reason=FailedCreate"}

    async def unmarking(self, job: Json, get: Get) -> list[Step]:
        """The template can change only while the Job is suspended, and seems never to have started."""
        mark = ("spec", "template", "metadata", "labels", keys.MEMBER_OF)
        if not (self.is_suspended(job) and value_at(job, *mark)):
            return []
        forget = step("clear its start time", BATCH_JOBS, job, {"status": {"startTime": None}})
        first = [forget._replace(subresource="status")] if value_at(job, "status", "startTime") else []
        return [*first, step(UNLABEL, BATCH_JOBS, job, nested(mark, None))]


def _make_elastic(spec: Json, size: Json) -> None:
    spec |= size
    # A supervisor exits with 0 only when all ranks have, and a pod that is still gated would never complete.
    rules = section(spec, "successPolicy").setdefault("rules", [])
    if (any_pod := {"succeededCount": 1}) not in rules:
        rules.append(any_pod)


BATCH_JOB = BatchJob()
