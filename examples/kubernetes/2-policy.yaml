apiVersion: sbxd.internal/v1
kind: EgressPolicy
metadata: {name: agent}
spec:
  allow: [example.com]
  credentials:
    api:
      env: [TOKEN] # holds a placeholder
      inject:
        - "on": https://api.example.com
          header: Authorization
          value: Bearer {secret}
  secrets:
    - name: api
      secretKeyRef: {name: agent-keys, key: api}
