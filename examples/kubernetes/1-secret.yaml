apiVersion: v1
kind: Secret
metadata: {name: agent-keys}
stringData:
  api: made-up-key # put your own here
