apiVersion: v2
name: predrain
description: A Kubernetes node termination handler that starts the replacement before it evicts
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.33.0-0"
keywords: [spot, drain, termination, surge]
annotations:
  artifacthub.io/license: Apache-2.0
