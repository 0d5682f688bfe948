# Refuses a pod that names no EgressPolicy, in each namespace that asks for it:
#
#   kubectl apply -f examples/kubernetes-required/
#   kubectl label namespace agents sbxd.internal/required=true
#
# Do not label the chart's own namespace, since its pods are not guarded.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sbxd-required}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {sbxd.internal/required: "true"}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    - expression: "object.metadata.?labels[?'sbxd.internal/policy'].hasValue()"
      message: each pod in this namespace needs the label sbxd.internal/policy
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sbxd-required}
spec: {policyName: sbxd-required, validationActions: [Deny]}
