# A `pattern` repeats some CEL rules, for tools that know only JSON Schema; the rule's message gives the fix.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queuepolicies.tidegate.io
  labels: {app.kubernetes.io/name: tidegate}
spec:
  group: tidegate.io
  scope: Cluster
  names:
    kind: QueuePolicy
    listKind: QueuePolicyList
    plural: queuepolicies
    singular: queuepolicy
    shortNames: [qp]
    categories: [tidegate]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Admitted, type: integer, jsonPath: .status.admitted}
    - {name: Waiting, type: integer, jsonPath: .status.waiting}
    - {name: Usage, type: string, jsonPath: .status.usage}
    - {name: Admitting, type: string, jsonPath: '.status.conditions[?(@.type=="Admitting")].status'}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Parent, type: string, priority: 1, jsonPath: .spec.parent}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    schema:
      openAPIV3Schema:
        description: A queue of MPIJobs, with its quota and its rules. A job joins it with the label tidegate.io/queue.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: the name goes into the label tidegate.io/queue; shorten it to 63 characters
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: The queue's quota and rules.
            type: object
            required: [namespaceSelector]
            x-kubernetes-validations:
            - rule: "!(has(self.quotas) && has(self.kueue))"
              message: quotas and kueue are both set; keep quotas for Tidegate to own the quota, or kueue for Kueue to own it
            - rule: has(self.quotas) || has(self.kueue)
              message: "set either quotas, such as [{pool: default, guaranteed: {nodes: 4}}], or kueue.localQueue"
            - rule: >-
                !has(self.defaultTimeLimit) || !has(self.maxTimeLimit) ||
                duration(self.defaultTimeLimit) <= duration(self.maxTimeLimit)
              message: defaultTimeLimit is above maxTimeLimit; lower the first or raise the second
            - rule: "!has(self.kueue) || !(has(self.parent) || has(self.fairShare) || has(self.maxJobsPerUser))"
              message: parent, fairShare and maxJobsPerUser need quotas; under Kueue, use its cohorts and fair sharing
            properties:
              parent:
                description: >-
                  Another QueuePolicy, whose guarantee, limits and stopPolicy also cover this one. A queue with
                  children takes no jobs.
                type: string
                maxLength: 63
                pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                x-kubernetes-validations:
                - rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  message: not a QueuePolicy's name; use lower-case letters, digits, '-' and '.'
              quotas:
                description: One entry for each pool that the queue may use, in order of preference. A job is admitted in one.
                type: array
                minItems: 1
                # The most that the API server's cost limit for the rules below allows before Kubernetes 1.34.
                maxItems: 15
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, b.pool == a.pool))
                  message: a pool is listed twice; give each pool one entry
                items:
                  type: object
                  x-kubernetes-validations:
                  - rule: >-
                      !has(self.guaranteed) || !has(self.limit) || self.guaranteed.all(unit, unit in self.limit)
                    message: guaranteed and limit are in different units; give both in nodes, or both in the pool's resource
                  # Written without a loop around quantity(), which would multiply its estimated cost.
                  - rule: >-
                      !has(self.guaranteed) || !has(self.limit) || size(self.limit) != 1 ||
                      self.guaranteed.map(unit, unit) != self.limit.map(unit, unit) ||
                      (type(self.guaranteed[self.limit.map(unit, unit)[0]]) == int
                      ? double(self.guaranteed[self.limit.map(unit, unit)[0]])
                      : quantity(self.guaranteed[self.limit.map(unit, unit)[0]]).asApproximateFloat()) <=
                      (type(self.limit[self.limit.map(unit, unit)[0]]) == int
                      ? double(self.limit[self.limit.map(unit, unit)[0]])
                      : quantity(self.limit[self.limit.map(unit, unit)[0]]).asApproximateFloat())
                    message: guaranteed is above limit; raise the limit or lower the guarantee
                  properties:
                    pool:
                      description: >-
                        A CapacityPool's name. Unless one is named default, pool default is every node that
                        offers nvidia.com/gpu and is in no other pool.
                      type: string
                      default: default
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                        message: not a CapacityPool's name; use lower-case letters, digits, '-' and '.'
                    guaranteed: &amount
                      description: >-
                        What the queue can always get back from borrowers, as {nodes: 4} or in the pool's
                        resource, as {nvidia.com/gpu: 32}. Default: nothing, or what its children are guaranteed.
                      type: object
                      x-kubernetes-map-type: atomic
                      # Not 1, since a failed maxProperties hides the rule's message.
                      maxProperties: 2
                      x-kubernetes-validations:
                      - rule: size(self) == 1
                        message: "give exactly one unit: {nodes: 4}, or the pool's resource, such as {nvidia.com/gpu: 32}"
                      - rule: self.all(unit, unit in ['nodes', 'cpu', 'memory'] || unit.contains('/'))
                        message: the unit is nodes, or the pool's resource by its full name, such as nvidia.com/gpu
                      # Signs sort before '.' and the digits; startsWith would exceed the cost limit.
                      - rule: >-
                          self.all(unit, type(self[unit]) == int ? self[unit] >= 0 : isQuantity(self[unit]) && self[unit] >= '.')
                        message: write a quantity of zero or more, such as 4 or "500m"
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        minimum: 0
                        maxLength: 32
                        pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$'
                    limit:
                      <<: *amount
                      description: >-
                        The most that the queue may hold, in the unit of guaranteed. What is above the
                        guarantee is borrowed. Default: the whole pool.
                    perUser:
                      <<: *amount
                      description: "The most that one user may hold in the queue and its descendants. Default: no limit."
                    spareOnly:
                      description: >-
                        Only for the workers above the minimum of elastic jobs that are admitted in another
                        pool, here and in the queue's descendants. For spot nodes.
                      type: boolean
              kueue:
                description: Set instead of quotas, to let Kueue own the quota and the order.
                type: object
                required: [localQueue]
                properties:
                  localQueue:
                    description: The LocalQueue, in each job's own namespace, that the job's Workloads go to.
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                    - rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                      message: not a LocalQueue's name; use lower-case letters, digits, '-' and '.'
              namespaceSelector:
                description: The namespaces that may use the queue. {} is every namespace.
                type: object
                x-kubernetes-map-type: atomic
                properties:
                  matchLabels:
                    description: Labels that must all be present, with these values.
                    type: object
                    maxProperties: 32
                    additionalProperties: &labelValue
                      type: string
                      maxLength: 63
                      x-kubernetes-validations:
                      - rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                        message: not a label value; use letters, digits, '-', '_' and '.', with a letter or digit at each end
                    x-kubernetes-validations:
                    - rule: self.all(key, key.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                      message: a key is not a label name; write one such as team or example.com/team
                  matchExpressions:
                    description: Requirements that must all hold.
                    type: array
                    maxItems: 32
                    x-kubernetes-list-type: atomic
                    items:
                      type: object
                      required: [key, operator]
                      properties:
                        key:
                          description: The label's name.
                          type: string
                          maxLength: 317
                          x-kubernetes-validations:
                          - rule: self.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            message: not a label name; write one such as team or example.com/team
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum: [In, NotIn, Exists, DoesNotExist]
                        values:
                          description: One or more for In and NotIn; none for Exists and DoesNotExist.
                          type: array
                          maxItems: 512
                          x-kubernetes-list-type: atomic
                          items: *labelValue
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: give values with In and NotIn, and none with Exists and DoesNotExist
              weight:
                description: The queue's share of idle capacity among its siblings.
                type: integer
                format: int32
                default: 1
                minimum: 1
                maximum: 1000000
              preemption:
                description: Whether a waiting job may evict jobs of lower priority in this queue.
                type: string
                enum: [LowerPriority, Never]
                default: LowerPriority
              maxPriority:
                description: A job's priority is capped at this.
                type: integer
                format: int32
                default: 1000000000
                minimum: -2147483648
                maximum: 2147483647
              minRuntime: &duration
                description: The queue's gangs are not evicted for another before they have run this long. Never delays a shrink.
                default: 10m
                type: string
                maxLength: 32
                pattern: '^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$'
                x-kubernetes-validations:
                - &isDuration
                  rule: self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$')
                  message: write a duration in h, m, s or ms, such as 90s or 1h30m (a day is 24h)
              maxDrainTimeout:
                <<: *duration
                description: Caps a job's drain timeout and its pods' grace period.
                default: 10m
              reserveAfter:
                <<: *duration
                description: A gang that has waited this long is no longer overtaken. 0s is strict first in, first out.
                default: 1h
              growDelay:
                <<: *duration
                description: A job does not grow until this long after its last start or resize.
                default: 60s
              startTimeout:
                <<: *duration
                description: An admitted gang that is not all ready by then is requeued, with backoff.
                default: 15m
                x-kubernetes-validations:
                - *isDuration
                - rule: self.matches('[1-9]')
                  message: no gang can start in no time; allow for an image pull, such as 15m
              recoveryTimeout:
                <<: *duration
                description: A job that runs below its minimum for this long is requeued.
                default: 2m
              lostNodeTimeout:
                description: >-
                  Pods on a node that is not ready this long are deleted by force, so that their jobs can run
                  elsewhere. If the node is only cut off, its copies run on until it is back. Or Never.
                type: string
                default: 5m
                maxLength: 32
                pattern: '^(Never|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$'
                x-kubernetes-validations:
                - rule: self.matches('^(Never|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+)$')
                  message: write Never, or a duration in h, m, s or ms, such as 90s or 1h30m (a day is 24h)
              order:
                description: >-
                  Among equal priorities. Age: the oldest job goes first. LeastServed: jobs that have had least
                  GPU time go first and get more, and long-served restartable jobs yield to them. Default: Age.
                type: string
                enum: [Age, LeastServed]
              defaultTimeLimit: &timeLimit
                description: "The time limit of a job that states none, summed over its starts. Default: maxTimeLimit."
                type: string
                maxLength: 32
                pattern: '^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$'
                x-kubernetes-validations:
                - *isDuration
                - rule: "!self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$') || duration(self) >= duration('1s')"
                  message: that leaves no time to run; write at least 1s, or leave it out for no limit
              maxTimeLimit:
                <<: *timeLimit
                description: "The longest time limit that a job may ask for. Default: none."
              maxJobsPerUser:
                description: "The most jobs of one user that are admitted at once, here and in its descendants. Default: no limit."
                type: integer
                format: int32
                minimum: 1
                maximum: 2147483647
              fairShare:
                description: Its children, or else its users, go by their recent use for their weight. Guarantees still come first.
                type: object
                properties:
                  halfLife:
                    <<: *duration
                    description: Use that is this old counts half.
                    default: 72h
                    x-kubernetes-validations:
                    - *isDuration
                    - rule: "!self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$') || duration(self) >= duration('1s')"
                      message: that remembers nothing; write at least 1s, such as 72h
              delegates:
                description: >-
                  Accounts, such as system:serviceaccount:argocd:argocd-application-controller, that may name a
                  job's user in the annotation tidegate.io/user, here and in its descendants.
                type: array
                maxItems: 64
                x-kubernetes-list-type: set
                items: {type: string, minLength: 1, maxLength: 512}
              stopPolicy:
                description: Hold admits nothing new. HoldAndDrain also requeues what runs.
                type: string
                enum: [None, Hold, HoldAndDrain]
                default: None
          status:
            description: Written by the controller.
            type: object
            properties:
              observedGeneration: {type: integer, format: int64, description: The generation that this status describes.}
              waiting: {type: integer, description: Jobs that wait in the queue.}
              admitted: {type: integer, description: Jobs that hold capacity.}
              usage: {type: string, description: Use against quota in one line.}
              pools:
                description: The queue's account in each pool, in the pool's resource.
                type: array
                x-kubernetes-list-type: atomic
                items:
                  type: object
                  required: [pool]
                  properties:
                    pool: {type: string, description: The pool's name.}
                    resource: {type: string, description: The unit of the amounts.}
                    guaranteed: {type: string, description: What the queue can always get back.}
                    limit: {type: string, description: The most that it may hold.}
                    used: {type: string, description: What its jobs hold.}
                    borrowed: {type: string, description: The part of used that is above the guarantee.}
                    failingNodes:
                      description: The pool's nodes that all jobs avoid, because each has failed several.
                      type: array
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        required: [name, until, message]
                        properties:
                          name: {type: string, description: The node's name.}
                          until: {type: string, format: date-time, description: When it is tried again.}
                          message: {type: string, description: What happened there.}
              recentUse:
                description: Under fair share, what the queue and its users have held of late, in the pool's resource.
                type: array
                x-kubernetes-list-type: atomic
                items:
                  type: object
                  required: [pool, mean, held, at]
                  properties:
                    pool: {type: string, description: The pool's name.}
                    user: {type: string, description: "Whose use it is. Without it, the whole queue's."}
                    mean: {type: number, description: The fading mean of the amount held.}
                    held: {type: number, description: The amount held since then.}
                    at: {type: string, format: date-time, description: When the mean was taken.}
              conditions:
                description: Ready says what is wrong with the policy, if anything. Admitting says whether new jobs can start.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, description: What the condition is about.}
                    status: {type: string, enum: ["True", "False", Unknown], description: Whether it holds.}
                    reason: {type: string, description: The cause in one word.}
                    message: {type: string, description: The cause and the fix.}
                    lastTransitionTime: {type: string, format: date-time, description: When the status last changed.}
                    observedGeneration: {type: integer, format: int64, description: The generation that it describes.}
