apiVersion: v1
kind: ConfigMap
metadata: {name: sbxd}
data:
  config.json: {{ toJson .Values.settings | quote }}
  uninstall: "false"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: sbxd}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sbxd, app.kubernetes.io/component: agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sbxd, app.kubernetes.io/component: agent}
    spec:
      serviceAccountName: sbxd-agent
      hostNetwork: true
      hostPID: true
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      nodeSelector: {{ toJson .Values.nodeSelector }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: agent
          image: {{ .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - agent
            - --enter-node
            - --node=$(NODE)
            - --listen=[$(ADDRESS)]:{{ .Values.port }}
            - --taint={{ .Values.startupTaint }}
            - --cni-bin={{ .Values.node.cniBin }}
            - --cni-config={{ .Values.node.cniConfig }}
            - --containerd={{ .Values.node.containerd }}
            - --nri={{ .Values.node.nri }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{name: metrics, containerPort: {{ .Values.port }}}]
          readinessProbe:
            httpGet: {path: /ready, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          resources: {{ toJson .Values.resources }}
          securityContext: {privileged: true}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: sbxd-status}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sbxd, app.kubernetes.io/component: status}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sbxd, app.kubernetes.io/component: status}
    spec:
      {{- include "sbxd.plainPod" (list . "status") | nindent 6 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sbxd-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: OnFailure
      {{- include "sbxd.plainPod" (list . "uninstall") | nindent 6 }}
