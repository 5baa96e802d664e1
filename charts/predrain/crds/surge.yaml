# Generated from coordinator/core/src/api: UPDATE=1 cargo test --lib api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: surges.predrain.dev
spec:
  group: predrain.dev
  names:
    categories:
    - predrain
    kind: Surge
    plural: surges
    singular: surge
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workload.kind
      name: Kind
      type: string
    - jsonPath: .spec.workload.name
      name: Workload
      type: string
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What predrain has changed on one workload, and how to undo it.
        properties:
          spec:
            description: What predrain has changed on one workload. Only the controller writes it.
            properties:
              gaveUp:
                description: >-
                  Present once the surge cannot work. Its changes are undone, and the pods are
                  evicted without it.
                nullable: true
                properties:
                  at:
                    format: date-time
                    type: string
                  reason:
                    type: string
                required:
                - at
                - reason
                type: object
              pods:
                default: []
                description: The pods that are being replaced.
                items:
                  properties:
                    goneBy:
                      description: >-
                        When it is gone at the latest, where a replacement may need its place in a
                        quota, or has crashed beside it.
                      format: date-time
                      nullable: true
                      type: string
                    name:
                      type: string
                    since:
                      format: date-time
                      type: string
                    uid:
                      type: string
                  required:
                  - name
                  - since
                  - uid
                  type: object
                type: array
              readyBefore:
                default: 0
                description: How many pods were Ready when the surge began.
                format: int32
                type: integer
              reason:
                description: Why this strategy.
                type: string
              replicas:
                default: 0
                description: >-
                  Always 0. A disruption budget adds up the scales of its pods' controllers, and
                  a detached pod must add nothing.
                format: int32
                type: integer
              scale:
                description: Present while the owner's replicas are raised, or about to be.
                nullable: true
                properties:
                  extra:
                    description: The replicas that predrain has added to them.
                    format: int32
                    type: integer
                  generation:
                    description: The owner's generation when this was recorded.
                    format: int64
                    type: integer
                  nextExtra:
                    description: The value of `extra` that is about to be written.
                    format: int32
                    nullable: true
                    type: integer
                  original:
                    description: The replicas that the owner wants.
                    format: int32
                    type: integer
                  recordedAt:
                    format: date-time
                    type: string
                required:
                - extra
                - generation
                - original
                - recordedAt
                type: object
              startedAt:
                format: date-time
                type: string
              strategy:
                enum:
                - scale
                - detach
                type: string
              unreadyBefore:
                description: >-
                  The UIDs of pods that were not Ready when the surge began. Nothing waits for
                  them.
                items:
                  type: string
                type: array
              workload:
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  uid:
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
            required:
            - reason
            - startedAt
            - strategy
            - workload
            type: object
        required:
        - spec
        title: Surge
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
