# A `pattern` repeats some CEL rules, for tools that know only JSON Schema; the rule's message gives the fix.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitypools.tidegate.io
  labels: {app.kubernetes.io/name: tidegate}
spec:
  group: tidegate.io
  scope: Cluster
  names:
    kind: CapacityPool
    listKind: CapacityPoolList
    plural: capacitypools
    singular: capacitypool
    shortNames: [pool]
    categories: [tidegate]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Resource, type: string, jsonPath: .spec.resource}
    - {name: Nodes, type: integer, jsonPath: .status.nodes}
    - {name: Ready-Nodes, type: integer, jsonPath: .status.readyNodes}
    - {name: Requested, type: integer, priority: 1, jsonPath: .status.requestedNodes}
    - {name: Capacity, type: string, jsonPath: .status.capacity}
    - {name: Free, type: string, jsonPath: .status.free}
    - {name: Guaranteed, type: string, jsonPath: .status.guaranteed}
    - {name: Waiting, type: integer, jsonPath: .status.waiting}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
    schema:
      openAPIV3Schema:
        description: A set of nodes that queues have quota in, and the resource that the quota counts.
        type: object
        required: [spec]
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: a QueuePolicy could not name this pool; shorten the name to 63 characters
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: Which nodes are in the pool, and how they are counted.
            type: object
            x-kubernetes-validations:
            - rule: "!(has(self.autoscaling) && has(self.deviceClass))"
              message: Tidegate cannot ask an autoscaler for DRA devices; remove autoscaling or deviceClass
            - rule: "!has(self.autoscaling) || !has(self.autoscaling.node) || self.resource in self.autoscaling.node.allocatable"
              message: autoscaling.node.allocatable lacks the pool's resource; say how much of it a new node has
            properties:
              nodeSelector:
                description: The pool's nodes. {} is every node that offers the resource. A node counts in one pool only.
                default: {}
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
                        key: &labelName
                          description: A label's name.
                          type: string
                          maxLength: 317
                          x-kubernetes-validations:
                          - rule: self.matches('^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                            message: not a label name; write one such as team or example.com/team
                        operator: &operator
                          description: How the label relates to the values.
                          type: string
                          enum: [In, NotIn, Exists, DoesNotExist]
                        values:
                          description: One or more for In and NotIn; none for Exists and DoesNotExist.
                          type: array
                          maxItems: 512
                          x-kubernetes-list-type: atomic
                          items: *labelValue
                      x-kubernetes-validations: &valuesFit
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: give values with In and NotIn, and none with Exists and DoesNotExist
              resource:
                description: What quota counts, such as nvidia.com/gpu, amd.com/gpu, habana.ai/gaudi, a MIG profile or cpu.
                type: string
                default: nvidia.com/gpu
                maxLength: 317
                x-kubernetes-validations:
                - rule: self.matches('^(cpu|memory|[a-z0-9][-a-z0-9.]{0,252}/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)$')
                  message: write cpu, memory or a resource's full name as nodes offer it, such as nvidia.com/gpu
              deviceClass:
                description: A DeviceClass, such as gpu.nvidia.com. DRA devices of this class count as the pool's resource.
                type: string
                maxLength: 253
                x-kubernetes-validations:
                - rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                  message: write the name of a DeviceClass, such as gpu.nvidia.com; see `kubectl get deviceclasses`
              perNode:
                description: "How much of the resource one node of quota is worth. Default: the pool's largest node."
                x-kubernetes-int-or-string: true
                anyOf: [{type: integer}, {type: string}]
                minimum: 1
                maxLength: 32
                pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$'
                x-kubernetes-validations:
                - rule: "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))"
                  message: write a quantity above zero, such as 8, or leave it out to use the pool's largest node
              maintenance:
                description: Windows in which some of the pool's nodes must be empty. Until then they take jobs that end in time.
                type: array
                maxItems: 32
                x-kubernetes-list-type: atomic
                items:
                  type: object
                  required: [start, end]
                  x-kubernetes-validations:
                  - rule: self.start < self.end
                    message: end is not after start; correct one of them
                  properties:
                    nodeSelector:
                      description: Which of the pool's nodes. {} is all of them.
                      type: object
                      x-kubernetes-map-type: atomic
                      properties:
                        matchLabels:
                          description: Labels that must all be present, with these values.
                          type: object
                          maxProperties: 32
                          additionalProperties: {type: string, maxLength: 63}
                        matchExpressions:
                          description: Requirements that must all hold.
                          type: array
                          maxItems: 32
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string, maxLength: 317, description: A label's name.}
                              operator: *operator
                              values:
                                description: One or more for In and NotIn; none for Exists and DoesNotExist.
                                type: array
                                maxItems: 512
                                x-kubernetes-list-type: atomic
                                items: {type: string, maxLength: 63}
                            x-kubernetes-validations: *valuesFit
                    start: {type: string, format: date-time, description: "When the nodes must be empty, such as 2027-01-12T08:00:00Z."}
                    end: {type: string, format: date-time, description: When they may be used again.}
              tolerations:
                description: Added to the pods that are sent here, as for a spot pool's taint.
                type: array
                maxItems: 16
                x-kubernetes-list-type: atomic
                items:
                  type: object
                  required: [key]
                  x-kubernetes-validations:
                  - rule: "!has(self.operator) || self.operator == 'Equal' || !has(self.value) || self.value == ''"
                    message: a toleration with Exists takes no value; remove one of the two
                  properties:
                    key: *labelName
                    operator: {type: string, enum: [Equal, Exists], description: "Default: Equal."}
                    value: &taintValue
                      <<: *labelValue
                      description: The taint's value.
                    effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute], description: "Default: any."}
              autoscaling:
                description: Cluster Autoscaler or Karpenter adds and removes this pool's nodes, and Tidegate asks it for what gangs lack.
                type: object
                required: [maxNodes]
                x-kubernetes-validations:
                - rule: "!has(self.minNodes) || self.minNodes <= self.maxNodes"
                  message: minNodes is above maxNodes; lower the first or raise the second
                properties:
                  maxNodes: {type: integer, format: int32, minimum: 1, maximum: 5000, description: Tidegate asks for no node beyond this many.}
                  minNodes:
                    description: "The autoscaler's own minimum. Spare workers may always use this many nodes. Default: 0."
                    type: integer
                    format: int32
                    minimum: 0
                  node:
                    description: What a new node will be like. Without it, the pool grows only while it has a node to go by.
                    type: object
                    required: [allocatable]
                    properties:
                      allocatable:
                        description: What pods can have of each resource. CPU and memory that are left out count as plenty.
                        type: object
                        maxProperties: 32
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          anyOf: [{type: integer}, {type: string}]
                          minimum: 0
                          maxLength: 32
                          pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$'
                      labels:
                        description: Those that jobs may select, besides the ones in nodeSelector.
                        type: object
                        maxProperties: 32
                        additionalProperties: *labelValue
                      taints:
                        description: Those that stay on it.
                        type: array
                        maxItems: 16
                        x-kubernetes-list-type: atomic
                        items:
                          type: object
                          required: [key, effect]
                          properties:
                            key: *labelName
                            value: *taintValue
                            effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute], description: What it does to other pods.}
                  provisioningClass:
                    description: "A ProvisioningRequest class, such as best-effort-atomic-scale-up.autoscaling.x-k8s.io. Default: placeholder pods."
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                    - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                      message: write a class such as best-effort-atomic-scale-up.autoscaling.x-k8s.io, or leave it out
                    - rule: self != 'check-capacity.autoscaling.x-k8s.io'
                      message: that class adds no nodes; write best-effort-atomic-scale-up.autoscaling.x-k8s.io
                  timeout:
                    description: "A gang whose nodes have not all come by then gives up, and backs off. Default: 15m."
                    type: string
                    maxLength: 32
                    pattern: '^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$'
                    x-kubernetes-validations:
                    - rule: self.matches('^([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s')
                      message: write a duration of at least 1s, in h, m or s, such as 15m
                  spareWorkers:
                    description: What elastic jobs' workers above the minimum may cost.
                    type: object
                    properties:
                      addNodes: {type: boolean, description: "Whether nodes are asked for them. They then keep those too. Default: false."}
                      keepNodesFor:
                        description: "For how long they may use a node that no gang needs, or Forever. Default: 10m."
                        type: string
                        maxLength: 32
                        pattern: '^(Forever|([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+)$'
                        x-kubernetes-validations:
                        - rule: self.matches('^(Forever|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h))+)$')
                          message: write Forever, or a duration in h, m or s, such as 10m
              topology:
                description: Node labels that name the network's levels, widest first. A gang goes into the smallest that holds it.
                type: array
                maxItems: 8
                x-kubernetes-list-type: atomic
                items: *labelName
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, b == a))
                  message: a label is listed twice; name each level once, widest first
          status:
            description: Written by the controller. Amounts are in the pool's resource.
            type: object
            properties:
              observedGeneration: {type: integer, format: int64, description: The generation that this status describes.}
              nodes: {type: integer, description: Nodes in the pool.}
              readyNodes: {type: integer, description: Those that can take pods.}
              requestedNodes: {type: integer, description: Nodes that have been asked for and have not come yet.}
              perNode: {type: string, description: What one node of quota is worth.}
              capacity: {type: string, description: What the pool's nodes offer.}
              free: {type: string, description: What no pod holds.}
              guaranteed: {type: string, description: The sum of the queues' guarantees in the pool.}
              waiting: {type: integer, description: Jobs that wait for the pool.}
              conditions:
                description: Ready says what is wrong with the pool, if anything.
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
