apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagerecords.tidegate.io
  labels: {app.kubernetes.io/name: tidegate}
spec:
  group: tidegate.io
  scope: Cluster
  names:
    kind: UsageRecord
    listKind: UsageRecordList
    plural: usagerecords
    singular: usagerecord
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: From, type: string, jsonPath: .spec.from}
    - {name: Until, type: string, jsonPath: .spec.until}
    schema:
      openAPIV3Schema:
        description: One page of who held how many GPUs when. The controller writes these; read them with tidegate usage.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: The page.
            type: object
            required: [version, from, until, page, data]
            properties:
              version: {type: integer, description: The format of data.}
              from: {type: string, format: date-time, description: When the page's series begins.}
              until: {type: string, format: date-time, description: Up to when the series is complete.}
              page: {type: integer, minimum: 0, description: Its number in the series.}
              data: {type: string, description: Compressed JSON in base64.}
