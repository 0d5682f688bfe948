apiVersion: batch/v1
kind: Job
metadata: {name: agent}
spec:
  template:
    metadata:
      labels: {sbxd.internal/policy: agent}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: curlimages/curl:8.11.1
          securityContext:
            capabilities: {drop: [ALL]}
          command:
            - sh
            - -c
            - |
              echo "The pod has only $TOKEN"
              curl https://example.com/
              curl https://api.example.com/ # gets the key
              curl https://example.org/     # is refused
              true
