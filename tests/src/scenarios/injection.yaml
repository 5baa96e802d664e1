# Each case is a pod that its namespace admits. `app` and `spec` are merged into the sample app's container and pod.
# `sidecar` gives the resources that the sidecar then gets, as the API server spells them.
# `hook` is the kind of preStop that the app gets, if that is no sleep.
case: a pod at its maximum
ranges: [{type: Pod, max: {cpu: '1', memory: 512Mi}}]
app: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: a Burstable pod at its maximum
ranges: [{type: Pod, max: {cpu: '1', memory: 512Mi}}]
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: a pod just below its maximum
ranges: [{type: Pod, max: {cpu: 1060m, memory: 530Mi}}]
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 50m, memory: '16777216'}}
---
case: a Guaranteed pod just below its maximum
ranges: [{type: Pod, max: {cpu: 1030m}}]
app: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 25m, memory: '33554432'}, limits: {cpu: 25m, memory: 32Mi}}
---
case: an init container at the pod's maximum
ranges: [{type: Pod, max: {cpu: '2'}}]
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
spec: {initContainers: [{name: migrate, image: x, resources: {limits: {cpu: '2'}}}]}
sidecar: left out
---
case: a pod's minimum, which the sidecar's limit alone would miss
ranges: [{type: Pod, min: {cpu: 500m}}]
app: {resources: {requests: {cpu: 500m}}}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {memory: 32Mi}}
---
case: a pod at its ratio
ranges: [{type: Pod, maxLimitRequestRatio: {cpu: '2', memory: '2'}}]
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 100m, memory: '33554432'}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a container's minimum and ratio
ranges: [{type: Container, min: {memory: 64Mi}, maxLimitRequestRatio: {cpu: '3'}}]
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 34m, memory: '67108864'}, limits: {cpu: 100m, memory: '67108864'}}
---
case: a container's minimum that the pod's maximum has no room for
ranges: [{type: Container, min: {cpu: 250m}}, {type: Pod, max: {cpu: 1200m}}]
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: a ratio for a resource that the sidecar doesn't name
ranges: [{type: Container, maxLimitRequestRatio: {ephemeral-storage: '2'}}]
app: {resources: {limits: {ephemeral-storage: 1Gi}}}
sidecar: left out
---
case: a default that the pod's maximum has no room for twice
ranges: [{type: Container, default: {ephemeral-storage: 1Gi}}, {type: Pod, max: {ephemeral-storage: 1Gi}}]
sidecar: left out
---
case: a default that the quota has no room for twice
ranges: [{type: Container, default: {ephemeral-storage: 1Gi}}]
quota: {hard: {requests.ephemeral-storage: 1Gi}}
sidecar: left out
---
case: pod-level resources
spec: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: {}
---
case: pod-level resources that the app takes whole
spec: {resources: {limits: {cpu: '1', memory: 512Mi}}}
app: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: {}
---
case: pod-level resources, and defaults that would exceed them
ranges: [{type: Container, default: {cpu: '1', memory: 512Mi}}]
spec: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: '0', memory: '0'}, limits: {cpu: 100m, memory: 32Mi}}
---
case: pod-level resources, and a minimum that would exceed them
ranges: [{type: Container, min: {cpu: 100m}}]
spec: {resources: {limits: {cpu: '1', memory: 512Mi}}}
app: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: pod-level resources at the pod's maximum and the quota
ranges: [{type: Pod, max: {cpu: '1', memory: 512Mi}}]
quota: {hard: {limits.cpu: '1', requests.memory: 512Mi}}
spec: {resources: {limits: {cpu: '1', memory: 512Mi}}}
sidecar: {}
---
case: a quota with room
quota: {hard: {cpu: '2', memory: 2Gi, limits.cpu: '2', limits.memory: 2Gi}}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a quota with just room for the requests
quota: {hard: {cpu: 500m}}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: a quota with just room for the limits
quota: {hard: {limits.memory: 512Mi}}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: a quota with a little more
quota: {hard: {limits.cpu: 1050m}}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 50m, memory: 32Mi}}
---
case: a quota that a BestEffort pod must stay out of
quota: {hard: {pods: '0'}, scopes: [NotBestEffort]}
sidecar: {}
---
case: a quota that would ask a BestEffort app for limits
quota: {hard: {limits.cpu: '8'}, scopes: [NotBestEffort]}
sidecar: {}
---
case: a tight quota for other pods
quota: {hard: {cpu: 500m}, scopes: [Terminating]}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a tight quota for this pod's scope
quota: {hard: {cpu: 500m}, scopes: [Terminating]}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
spec: {activeDeadlineSeconds: 60}
sidecar: left out
---
case: a tight quota for another priority class
quota: {hard: {cpu: 500m}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a tight quota for all but another priority class
quota: {hard: {cpu: 500m}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: NotIn, values: [high]}]}}
app: {resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {cpu: '1', memory: 512Mi}}}
sidecar: left out
---
case: the restricted level
level: restricted
spec: {automountServiceAccountToken: true}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: the baseline level, as root
level: baseline
spec: {securityContext: {runAsUser: 0}}
app: {securityContext: null}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: no grace period
spec: {terminationGracePeriodSeconds: 0}
hook: none
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a negative grace period
spec: {terminationGracePeriodSeconds: -5}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a sleep beyond the grace period
annotations: {predrain.dev/settle: 10m}
spec: {terminationGracePeriodSeconds: 5}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a sleep without end
annotations: {predrain.dev/settle: 99999999y}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a recorded grace period that is not true
annotations: {predrain.dev/settle: 1m, predrain.dev/template-grace-period: '0'}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: a container of the sidecar's name
spec: {initContainers: [{name: predrain, image: x}]}
sidecar: left out
---
case: a volume of the sidecar's name
spec: {volumes: [{name: predrain, emptyDir: {}}]}
sidecar: left out
---
case: a mount at the sidecar's path
spec: {volumes: [{name: own, emptyDir: {}}]}
app: {volumeMounts: [{name: own, mountPath: /var/run/predrain}]}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: the sidecar's port
app: {ports: [{name: own, containerPort: 9797}]}
sidecar: left out
---
case: the host's network
spec: {hostNetwork: true}
sidecar: left out
---
case: settle auto at the restricted level
level: restricted
annotations: {predrain.dev/settle: auto}
hook: exec
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: settle auto, and a mount at its program's path
annotations: {predrain.dev/settle: auto}
spec: {volumes: [{name: own, emptyDir: {}}]}
app: {volumeMounts: [{name: own, mountPath: /.predrain}]}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: settle auto, and a volume of its program's name
annotations: {predrain.dev/settle: auto}
spec: {volumes: [{name: predrain-program, emptyDir: {}}]}
sidecar: {requests: {cpu: 5m, memory: 8Mi}, limits: {cpu: 100m, memory: 32Mi}}
---
case: settle auto on the host's network
annotations: {predrain.dev/settle: auto}
spec: {hostNetwork: true}
sidecar: left out
