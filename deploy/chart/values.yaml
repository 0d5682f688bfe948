# What `make image` builds. Push it to a registry of yours, or import it on each node.
image: sbxd.internal/sbxd-kube:latest
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The administrator's settings, which bind every policy: ceiling, deny, upstreamProxy and noProxy.
settings:
  # ceiling: ["**.example.com", "github.com"]
  auditSize: 64m # of memory on each node, for records that wait to be printed

# The agents may read Secrets in the chart's namespace and in these. With "*", in all.
secretNamespaces: []

# The runtime classes that labelled pods may name. Each must be runc or crun.
runtimeClasses: []

# A taint that new nodes have until they can guard pods. With it, the agents may change nodes.
startupTaint: ""

# On each node's own address, for /metrics and /ready.
port: 9753

node:
  cniBin: /opt/cni/bin
  cniConfig: /etc/cni/net.d
  containerd: /run/containerd/containerd.sock
  nri: /var/run/nri/nri.sock

# A labelled pod is not guarded on a node that this leaves out.
nodeSelector:
  kubernetes.io/os: linux

resources:
  requests: {cpu: 20m, memory: 96Mi}
