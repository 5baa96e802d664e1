apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    users: [harness, system:apiserver]
  # The answers hold resource versions, by which the promise checker tells who wrote what.
  - level: RequestResponse
    verbs: [create, update, patch, delete]
    resources:
      - {group: "", resources: [nodes]}
      - group: apps
        resources: [deployments, deployments/scale, replicasets, replicasets/scale, statefulsets, statefulsets/scale]
  - level: None
    users: [kubernetes]
  - level: Metadata
    resources:
      - {group: "", resources: [configmaps, secrets]}
      - {group: apiextensions.k8s.io}
      - {group: coordination.k8s.io}
  - level: RequestResponse
    verbs: [create, update, patch, delete]
  - level: Metadata
