apiVersion: v2
name: sbxd
description: An egress firewall by name, with keys that pods never hold
version: 0.1.0
appVersion: latest
kubeVersion: ">=1.30.0-0"
