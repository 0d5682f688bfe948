# For kubernetes-sigs/agent-sandbox. Its own NetworkPolicy is switched off, since sbxd decides.
apiVersion: sbxd.internal/v1
kind: EgressPolicy
metadata: {name: interpreter}
spec:
  kits: [python]
  publish: [8888/tcp] # for the router
---
apiVersion: extensions.agents.x-k8s.io/v1alpha1
kind: SandboxTemplate
metadata: {name: interpreter}
spec:
  networkPolicyManagement: Unmanaged
  podTemplate:
    metadata:
      labels: {sbxd.internal/policy: interpreter}
    spec:
      containers:
        - name: python
          image: registry.example.com/python-runtime:1
          ports: [{containerPort: 8888}]
          securityContext:
            capabilities: {drop: [ALL]}
