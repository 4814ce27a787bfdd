apiVersion: v2
name: tidegate
description: One queue for a GPU cluster's training jobs, with gang admission and elastic resizing.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
