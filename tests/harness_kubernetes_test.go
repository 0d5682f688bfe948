//go:build kubernetes

package tests

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sbxd/internal/lab"
)

// nodeRoot is who the cluster's root is on this machine, whose settings kubelet must be unable to change.
const nodeRoot = 600000

// kubeHost is a cluster of one node in a user namespace, with the chart installed. BPF cannot be loaded from there, so
// the agent runs outside it, in the node's network and under the chart's service account. `make test-daemonset` does the rest.
type kubeHost struct {
	world
	*kubeState
}

type kubeState struct {
	node, cgroup string // directories
	agent        *lab.Cmd
}

const helmInstall = "helm upgrade --install sbxd $CHART --set nodeSelector.absent=here"

func newKubeHost(t *testing.T) kubeHost {
	t.Parallel()
	k := kubeHost{newSerialWorld(t, plain), &kubeState{}}
	k.node, k.cgroup = k.Dir+"/node", must(k.ForEngines())+"/node"
	programs, image := must(filepath.Abs("../build/kubernetes")), must(filepath.Abs("../dist/sbxd-kube-"+runtime.GOARCH+".tar"))
	require.DirExists(t, programs, "run `make test-kubernetes`")
	k.host(fmt.Sprintf(`cp -r %s %s; cd %[2]s; mkdir bin images; mount --bind -o ro %s/bin bin; cp -r %[3]s/cni .; cp %s images
		mkdir -p /sys/fs/cgroup%s; chown -R %d:%[6]d /sys/fs/cgroup%[5]s; chown %[6]d:%[6]d . cni`,
		must(filepath.Abs("testdata/cluster")), k.node, programs, image, k.cgroup, nodeRoot))
	var applets []string
	for applet := range strings.FieldsSeq("httpd nc nslookup env grep echo true mkfifo touch test wget sha256sum chmod") {
		applets = append(applets, "bin/"+applet+" -> /bin/busybox")
	}
	base := busyboxImage(append(applets, fetchProgram(), "bin/curl -> /bin/fetch", "tmp/", "www/index.html=a page\n")...)
	for tag, image := range map[string]v1.Image{
		"localhost/base": base, "docker.io/curlimages/curl:8.11.1": base, "localhost/pause": imageOf(v1.Config{Cmd: []string{"/bin/sleep", "1000000"}}, busyboxLayer()),
		"localhost/probe": busyboxImage("bin/mkfifo -> /bin/busybox", "bin/probe="+string(must(os.ReadFile("../build/image/sbxd")))),
	} {
		require.NoError(t, tarball.WriteToFile(filepath.Join(k.node, "images", filepath.Base(tag)), must(name.NewTag(tag)), image))
	}
	k.startNode()
	k.Env = append(k.Env, "CHART="+must(filepath.Abs("../deploy/chart")), "KUBECONFIG="+k.node+"/kubeconfig")
	k.awaitOutput("[ ! -e "+k.node+"/api.ready ] || echo ready; cat "+k.node+"/node.log", "^ready")
	k.apply(`{apiVersion: v1, kind: Service, metadata: {name: dns}, spec: {clusterIP: 10.96.0.10, ports: [{name: u, port: 53, protocol: UDP}, {name: t, port: 53}]}}`,
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: dns, labels: {kubernetes.io/service-name: dns}}, addressType: IPv4,
		 endpoints: [{addresses: [192.0.2.1]}], ports: [{name: u, port: 53, protocol: UDP}, {name: t, port: 53}]}`)
	k.sh(helmInstall + `; mkdir ../account; cd ../account; printf default >namespace; cp ../node/tls.crt ca.crt; kubectl create token sbxd-agent >token`)
	k.startAgent()
	k.await("kubectl get serviceaccount default -o name; kubectl get node -o jsonpath='{.items[0].spec.taints}.'", `default\n\.$`)
	return k
}

func (k kubeHost) startNode() {
	node := k.Command("sh", "-c", "exec unshare --cgroup ./node.sh >node.log 2>&1")
	ids := []syscall.SysProcIDMap{{HostID: nodeRoot, Size: 65536}}
	node.Dir, node.Env = k.node, []string{"PATH=/usr/sbin:/usr/bin"}
	node.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{},
	}
	defer must(node.InCgroup(k.cgroup)).Close()
	require.NoError(k.t, node.Start())
	k.t.Cleanup(func() {
		if k.t.Failed() {
			k.t.Log(k.finish(k.Command("sh", "-c", "cd ..; tail -n 8 agent.log run/*.d/log node/node.log")).stdout)
		}
		k.host("echo 1 >/sys/fs/cgroup" + k.cgroup + "/cgroup.kill")
		if k.agent == nil { // whose service removes the guards' cgroups
			k.runAgent()
		}
		_ = k.agent.Process.Signal(syscall.SIGCONT)
		if _, err := os.Stat(k.Paths.Live()); err == nil {
			assert.NoError(k.t, k.AwaitCleanUp())
		}
		k.stopAgent(syscall.SIGTERM)
	})
	// From here on, the lab's host has the node's network.
	network := must(os.Open(fmt.Sprintf("/proc/%d/ns/net", node.Process.Pid)))
	defer network.Close()
	k.host(fmt.Sprint("ip link set uplink netns ", node.Process.Pid))
	require.NoError(k.t, k.OnHost(func() error { return unix.Setns(int(network.Fd()), unix.CLONE_NEWNET) }))
	k.eventually(func() error {
		return k.OnInternet(exec.Command("sh", "-ec", "ip route replace 10.244.0.0/24 via 192.0.2.2; ip route replace fd00:244::/64 via 2001:db8:ffff::2").Run)
	})
}

// onNode gives a script kubectl and Helm.
func (k kubeHost) onNode(script string) string { return "PATH=" + k.node + "/bin:$PATH; " + script }

func (k kubeHost) sh(script string) string { k.t.Helper(); return k.host(k.onNode(script)) }

// await runs a script until its output, errors included, matches.
func (k kubeHost) await(script, pattern string) {
	k.t.Helper()
	k.awaitOutput(k.onNode("(set +e; "+script+") 2>&1 || true"), pattern)
}

// refuses runs a script that must fail, and say why.
func (k kubeHost) refuses(script, why string) {
	k.t.Helper()
	r := k.finish(k.Command("sh", "-ec", k.onNode(script)))
	assert.NotZero(k.t, r.status, script)
	assert.Regexp(k.t, why, r.stdout+r.stderr, script)
}

// applying returns the command that applies documents.
func (k kubeHost) applying(documents ...string) string {
	return "kubectl apply -f " + k.write(rand.Text()+".yaml", "---\n"+strings.ReplaceAll(strings.Join(documents, "\n---\n"), "\t", " "))
}

func (k kubeHost) apply(documents ...string) { k.t.Helper(); k.sh(k.applying(documents...)) }

func (k kubeHost) runAgent() {
	k.agent = k.Command("sh", "-c", k.onNode(fmt.Sprintf(`cd %s; KUBERNETES_SERVICE_HOST=192.0.2.2 KUBERNETES_SERVICE_PORT=6443 exec %s/sbxd-kube agent \
		--node node --account account --sbxd %[2]s/sbxd --dir $PWD/run --cni-bin $PWD/node/cni --cni-config node/net.d --containerd $PWD/node/containerd.sock \
		--nri node/nri.sock --taint sbxd.internal/starting >>audit.jsonl 2>>agent.log`, k.Dir, must(filepath.Abs("../build/image")))))
	require.NoError(k.t, k.agent.Start())
}

func (k kubeHost) startAgent() {
	k.runAgent()
	k.await("curl -fsS localhost:9753/ready && echo ready", "^ready")
}

func (k kubeHost) stopAgent(signal syscall.Signal) {
	_ = k.agent.Process.Signal(signal)
	_ = k.agent.Wait()
	k.agent = nil
}

func egressPolicy(name, spec string) string {
	return fmt.Sprintf("{apiVersion: sbxd.internal/v1, kind: EgressPolicy, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// keyFor is a part of a policy, with a key for api.test in a Secret.
func keyFor(secret string) string {
	return `credentials: {api: {env: [TOKEN], inject: [{"on": api.test}]}}, secrets: [{name: api, secretKeyRef: {name: ` + secret + `, key: key}}]`
}

func secretOf(name, key string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {key: %s}}", name, key)
}

// containerOf returns a container that runs a script, with further fields.
func containerOf(name, script string, more ...string) string {
	return fmt.Sprintf("{name: %s, image: localhost/base, imagePullPolicy: Never, securityContext: {capabilities: {drop: [NET_RAW]}}, command: [sh, -c, %s], %s}",
		name, must(json.Marshal(script)), strings.Join(more, ", "))
}

// podWith returns a pod, which has no label if the policy is empty.
func podWith(name, policy, spec string) string {
	if policy != "" {
		policy = "sbxd.internal/policy: " + policy
	}
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s, %s}}, spec: {terminationGracePeriodSeconds: 0, %s}}", name, policy, spec)
}

func idlePod(name, policy string) string {
	return podWith(name, policy, "containers: ["+containerOf("main", "httpd -p 8001 -h /www; httpd -f -p 8000 -h /www")+"]")
}

func (k kubeHost) awaitPods(names string) {
	k.t.Helper()
	k.sh("kubectl wait --for condition=Ready --timeout 100s pod " + names + " || { kubectl describe pod " + names + "; exit 1; }")
}

// launch starts verify's probe as a pod's first instruction, under a policy that says what the flags do.
func (k kubeHost) launch(flags string) (*lab.Sandbox, error) {
	name, words, values := "p"+strings.ToLower(rand.Text()[:8]), strings.Fields(flags), map[string][]string{"--on-deny": {"explain"}}
	for i := 0; i < len(words); i += 2 {
		values[words[i]] = strings.Split(words[i+1], ",")
	}
	list := func(flag string) []byte { return must(json.Marshal(append([]string{}, values[flag]...))) }
	spec := fmt.Sprintf("allow: %s, deny: %s, onDeny: %s", list("--allow"), list("--deny"), values["--on-deny"][0])
	if hosts := values["--secret"]; hosts != nil {
		k.apply(secretOf(name, k.storedKey()))
		spec += ", " + strings.Replace(keyFor(name), `{"on": api.test}`, `{"on": api.test}, {"on": `+hosts[1]+"}", 1)
	}
	// A busy agent refuses a container's start, which under Never is the pod's end.
	k.apply(egressPolicy(name, spec), podWith(name, name, "volumes: [{name: io, emptyDir: {}}], restartPolicy: OnFailure, containers: ["+strings.Replace(
		containerOf("main", "mkfifo /io/in /io/out; exec probe __probe </io/in >/io/out", "volumeMounts: [{name: io, mountPath: /io}]"), "/base", "/probe", 1)+"]"))
	k.awaitPods(name)
	dir := k.node + "/kubelet/pods/" + k.sh("kubectl get pod "+name+" -o jsonpath={.metadata.uid}") + "/volumes/kubernetes.io~empty-dir/io"
	steps, results := must(os.OpenFile(dir+"/in", os.O_WRONLY, 0)), must(os.Open(dir+"/out"))
	return k.Connect("default."+name, steps, results, results.Close), nil
}

// storedKey returns the key that verify has given to the node's service.
func (k kubeHost) storedKey() string {
	var stored struct{ Value string }
	require.NoError(k.t, json.Unmarshal([]byte(k.read("run/state/secrets/0/TOKEN.json")), &stored))
	return stored.Value
}
