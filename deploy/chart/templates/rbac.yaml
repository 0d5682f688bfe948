{{- $home := .Release.Namespace }}
{{- range list "agent" "status" "uninstall" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sbxd-{{ . }}, namespace: {{ $home | quote }}}
{{- end }}

{{- $policies := "{apiGroups: [sbxd.internal], resources: [egresspolicies], verbs: [list, watch]}" }}
{{- $settings := "{apiGroups: [''], resources: [configmaps], resourceNames: [sbxd], verbs: [list, watch]}" }}

{{- $agent := printf "%s, {apiGroups: [''], resources: [events], verbs: [create]}" $policies }}
{{- if .Values.startupTaint }}
{{- $agent = printf "%s, {apiGroups: [''], resources: [nodes], verbs: [get, patch]}" $agent }}
{{- end }}
{{- include "sbxd.grant" (dict "name" "sbxd-agent" "account" "sbxd-agent" "home" $home "rules" $agent) }}
{{- include "sbxd.grant" (dict "name" "sbxd-agent" "account" "sbxd-agent" "home" $home "namespace" $home "rules" $settings) }}
{{- range uniq (append .Values.secretNamespaces $home) }}
{{- include "sbxd.grant" (dict "name" "sbxd-secrets" "account" "sbxd-agent" "home" $home "namespace" (trimAll "*" .)
  "rules" "{apiGroups: [''], resources: [secrets], verbs: [list, watch]}") }}
{{- end }}

{{- include "sbxd.grant" (dict "name" "sbxd-status" "account" "sbxd-status" "home" $home
  "rules" (printf "%s, {apiGroups: [sbxd.internal], resources: [egresspolicies/status], verbs: [patch]}" $policies)) }}
{{- include "sbxd.grant" (dict "name" "sbxd-status" "account" "sbxd-status" "home" $home "namespace" $home "rules" $settings) }}

{{- include "sbxd.grant" (dict "name" "sbxd-uninstall" "account" "sbxd-uninstall" "home" $home "namespace" $home
  "rules" "{apiGroups: [''], resources: [configmaps], resourceNames: [sbxd], verbs: [patch]}, {apiGroups: [apps], resources: [daemonsets], resourceNames: [sbxd], verbs: [get]}") }}
