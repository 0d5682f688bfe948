{{/* A role and its binding to one of our service accounts. Without a namespace, they are for the whole cluster. */}}
{{- define "sbxd.grant" }}
{{- $kind := ternary "Role" "ClusterRole" (not (empty .namespace)) }}
{{- $metadata := ternary (dict "name" .name "namespace" .namespace) (dict "name" .name) (eq $kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: [{{ .rules }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ .account }}, namespace: {{ .home | quote }}}]
{{- end }}

{{/* The rest of a pod that needs no rights on its node. It gets the root and the command. */}}
{{- define "sbxd.plainPod" -}}
{{- $root := first . -}}
serviceAccountName: sbxd-{{ last . }}
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {kubernetes.io/os: linux}
securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
containers:
  - name: {{ last . }}
    image: {{ $root.Values.image | quote }}
    imagePullPolicy: {{ $root.Values.imagePullPolicy }}
    args: [{{ last . }}]
    resources: {requests: {cpu: 10m, memory: 32Mi}}
    securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}
