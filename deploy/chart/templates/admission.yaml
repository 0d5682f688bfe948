apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sbxd-pods}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: sbxd.internal/policy, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: contexts
      expression: >-
        object.spec.containers.map(c, c.?securityContext) + object.spec.?initContainers.orValue([]).map(c, c.?securityContext) +
        object.spec.?ephemeralContainers.orValue([]).map(c, c.?securityContext)
  validations:
    - expression: "object.metadata.labels['sbxd.internal/policy'] != ''"
      message: the label sbxd.internal/policy must name an EgressPolicy
    - expression: "!object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)"
      message: a pod in the node's network or among its processes cannot be guarded; leave hostNetwork and hostPID out
    - expression: "variables.contexts.all(s, !s.?privileged.orValue(false))"
      message: a privileged container could remove its firewall; leave privileged out
    - expression: "variables.contexts.all(s, s.?capabilities.?drop.orValue([]).exists(c, c.upperAscii() in ['ALL', 'NET_RAW']))"
      message: "with NET_RAW a container could get round its firewall; give each one securityContext: {capabilities: {drop: [NET_RAW]}} (for kubectl debug, add --profile=restricted)"
    - expression: >-
        variables.contexts.all(s, s.?capabilities.?add.orValue([]).all(c, !c.upperAscii().matches(
        '^(CAP_)?(ALL|NET_RAW|NET_ADMIN|SYS_ADMIN|BPF|SYS_MODULE|SYS_RAWIO|SYS_BOOT|DAC_READ_SEARCH|PERFMON|MAC_ADMIN|CHECKPOINT_RESTORE)$')))
      message: a capability that is added reaches the firewall or the kernel, as NET_ADMIN, SYS_ADMIN and BPF do; leave it out
    - expression: "object.spec.?volumes.orValue([]).all(v, !has(v.hostPath))"
      message: a hostPath volume may lead to containerd or to the node's keys; use another kind
    - expression: >-
        object.spec.?hostAliases.orValue([]).size() == 0 && object.spec.?dnsConfig.?nameservers.orValue([]).size() == 0 &&
        object.spec.?dnsConfig.?searches.orValue([]).size() == 0
      message: a guarded pod may not choose what names mean; leave hostAliases, dnsConfig.nameservers and dnsConfig.searches out
    - expression: {{ printf "!has(object.spec.runtimeClassName) || object.spec.runtimeClassName in %s" (toJson .Values.runtimeClasses) | toJson }}
      message: pods under gVisor or Kata cannot be guarded; leave runtimeClassName out, or if it is runc, add it to the chart's runtimeClasses
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: sbxd-label}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: sbxd.internal/policy, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  validations:
    - expression: "object.metadata.?labels[?'sbxd.internal/policy'] == oldObject.metadata.?labels[?'sbxd.internal/policy']"
      message: a pod keeps the label sbxd.internal/policy that it was made with; change the EgressPolicy, or make a new pod
---
# Whoever writes a policy chooses where its keys go, and so could read them. This stays for as long as the resource does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sbxd-secrets
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [sbxd.internal], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [egresspolicies]}
  matchConditions:
    - {name: changed, expression: "oldObject == null || object.spec != oldObject.spec"}
  variables:
    - {name: secrets, expression: "object.spec.?secrets.orValue([]).map(s, s.secretKeyRef.name)"}
  validations: # one for each entry, since an expression can afford only two checks
    {{- range until 16 }}
    - expression: >-
        variables.secrets.size() <= {{ . }} ||
        authorizer.group('').resource('secrets').namespace(request.namespace).name(variables.secrets[{{ . }}]).check('get').allowed()
      messageExpression: "'you may not read the Secret ' + variables.secrets[{{ . }}] + ', and so may not write a policy that uses it'"
      reason: Forbidden
    {{- end }}
{{- range list "pods" "label" "secrets" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sbxd-{{ . }}
  {{- if eq . "secrets" }}
  annotations: {helm.sh/resource-policy: keep}
  {{- end }}
spec: {policyName: sbxd-{{ . }}, validationActions: [Deny]}
{{- end }}
