apiVersion: v2
name: allot
description: The Allot scheduler and its Kubernetes shim
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
