# What predrain needs in a Cluster API management cluster. Apply it there, in the namespace of the workload
# cluster's Machines, and make a kubeconfig with the token that appears in the Secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: predrain-machines
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: predrain-machines
  annotations:
    kubernetes.io/service-account.name: predrain-machines
type: kubernetes.io/service-account-token
---
# This covers every Machine in the namespace, so give each workload cluster a namespace of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: predrain-machines
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: predrain-machines
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: predrain-machines}
subjects:
  - {kind: ServiceAccount, name: predrain-machines}
