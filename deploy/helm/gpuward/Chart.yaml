apiVersion: v2
name: gpuward
description: Says what broke in a GPU fleet, repairs it and proves the repair
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [gpu, nvidia, monitoring]
