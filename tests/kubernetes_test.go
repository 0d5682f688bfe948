//go:build kubernetes

package tests

import (
	endian "encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/cli/verify"
	"sbxd/internal/lab"
	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

// TestACluster has its parts share one, since that takes long to start. The last uninstalls the chart.
func TestACluster(t *testing.T) {
	k := newKubeHost(t)
	for _, part := range []struct {
		name string
		run  func(kubeHost, *testing.T)
	}{
		{"example", kubeHost.theExampleWorks}, {"verify", kubeHost.verifyPasses}, {"changes", kubeHost.changesReachRunningPods},
		{"services", kubeHost.servicesProbesAndEveryKindOfContainer}, {"admission", kubeHost.whatCannotBeGuardedIsRefused},
		{"restart", kubeHost.transfersSurviveTheAgent}, {"failures", kubeHost.everyFailureEndsClosed}, {"uninstall", kubeHost.anUninstallRestoresTheNode},
	} {
		t.Run(part.name, func(t *testing.T) {
			k := kubeHost{world{k.Lab, t}, k.kubeState}
			part.run(k, t)
			k.sh("kubectl delete pod -l app --wait=false")
		})
	}
}

func (k kubeHost) sentKey() string { return k.last("api.test").Header.Get("Authorization") }

func (k kubeHost) theExampleWorks(t *testing.T) {
	for _, name := range []string{"example.com", "api.example.com", "example.org"} {
		k.DNS.Set(name, "60 A "+lab.Shared4.String())
	}
	k.sh("kubectl apply -f " + example(t, "kubernetes") + "; kubectl wait --for condition=Complete --timeout 100s job/agent")
	require.Regexp(t, `(?s)has only sbxdplaceholder\w+\nhello from example.com\nhello from api.example.com\n.*no rule.*allow example.org in the pod's EgressPolicy`, k.sh("kubectl logs job/agent"))
	require.Equal(t, "Bearer made-up-key", k.last("api.example.com").Header.Get("Authorization"))
	require.Regexp(t, `^10\.244\.|fd00:244:`, k.last("example.com").Remote, "traffic keeps the pod's address")
	require.False(t, k.Origin.Saw("example.org"))
	require.Zero(t, k.DNS.Asked("example.org"))

	k.await("cat ../audit.jsonl", `"namespace":"default","pod":"agent-\w+","policy":"agent",.*"container":"agent",.*"verdict":"deny","name":"example.org"`)
	require.NotContains(t, k.read("audit.jsonl"), "cluster.local", "a guess from the search list is no refusal")
	require.NotContains(t, k.read("audit.jsonl")+k.read("agent.log"), "made-up-key")
	k.await("kubectl get events --field-selector reason=EgressDenied", `pod/agent-\w+ +agent: blocked example.org`)
	k.await("curl -s localhost:9753/metrics", `(?s)sbxd_decisions_total\{kind="http",namespace="default",verdict="allow"\} 1\n.*sbxd_watched_policies 0`)
	k.await("find ../run/state/secrets ../run/state/policies ../run/pods -type f | wc -l", "^0")
	k.await("kubectl get egresspolicy agent", "agent +True") // from the chart's own Deployment and image

	k.sh("kubectl taint node node sbxd.internal/starting:NoSchedule; " + helmInstall + " --set startupTaint=sbxd.internal/starting")
	k.await("kubectl get node -o jsonpath='{.items[0].spec.taints}.'", `^\.$`)
}

func (k kubeHost) verifyPasses(t *testing.T) {
	require.NoError(t, verify.NetworkAndKeys(k.Lab, k.launch))
}

func (k kubeHost) changesReachRunningPods(t *testing.T) {
	k.apply(secretOf("rotated", "first-key"), egressPolicy("one", `allow: [one.test, "one.test:3306"], `+keyFor("rotated")), egressPolicy("two", "allow: [two.test]"),
		idlePod("one", "one"), idlePod("two", "two"))
	k.awaitPods("one two")
	k.sh("kubectl exec one -- fetch https://one.test/; kubectl exec one -- fetch https://api.test/; kubectl exec two -- fetch https://two.test/")
	require.Equal(t, "Bearer first-key", k.sentKey())
	before := len(k.Origin.Requests(""))
	k.refuses("kubectl exec one -- fetch https://two.test/", "no rule")
	k.refuses("kubectl exec two -- fetch https://api.test/", "no rule")
	require.Len(t, k.Origin.Requests(""), before)

	k.apply(secretOf("rotated", "second-key"))
	k.eventually(func() error {
		k.sh("kubectl exec one -- fetch https://api.test/")
		return expectEqual("Bearer second-key", k.sentKey())
	})
	k.sh(`kubectl exec one -- sh -c '(sleep 1000 | nc one.test 3306 >/tmp/banner 2>&1 & wait; ) >/dev/null 2>&1 &'`)
	k.await("sbxd conns default.one", "one.test:3306")
	k.apply(egressPolicy("one", `allow: [two.test, "one.test:3306"], deny: [one.test], `+keyFor("rotated")))
	k.await("kubectl exec one -- fetch https://two.test/", "hello from two.test")
	k.await("sbxd conns default.one | grep -c :3306", "^0|\n0")
	k.await("kubectl get egresspolicy one -o jsonpath={.status.warnings}", "one.test:3306 is still refused")

	k.sh(helmInstall + ` --set-json 'settings.ceiling=["api.test"]'`)
	k.await("kubectl exec two -- fetch https://two.test/", "administrator")
	k.await("kubectl get egresspolicy two -o jsonpath={.status.warnings}", "two.test.*administrator")
	k.sh("kubectl exec one -- fetch https://api.test/; " + helmInstall + ` --set 'settings.ceiling={api.test,htps://two.test}'`)
	k.await("kubectl get egresspolicy one", "settings are corrected.*htps")
	k.await("kubectl get events --field-selector reason=PolicyFailed", "settings are corrected.*htps")
	k.sh(helmInstall)
	k.await("kubectl exec two -- fetch https://two.test/", "hello from two.test")

	k.sh("kubectl delete secret rotated; kubectl delete egresspolicy two")
	k.await("kubectl exec one -- fetch https://api.test/", "no rule")
	k.await("kubectl exec two -- fetch https://two.test/", "no rule")
	k.await("kubectl get events --field-selector reason=PolicyFailed", "the Secret rotated: it does not exist")
}

func expectEqual(want, got string) error {
	if want != got {
		return fmt.Errorf("got %q, not %q", got, want)
	}
	return nil
}

func (k kubeHost) servicesProbesAndEveryKindOfContainer(t *testing.T) {
	k.DNS.Set("web.default.svc.cluster.local", "60 A 10.96.0.20")
	k.DNS.Set("other.default.svc.cluster.local", "60 A 10.96.0.21")
	service := "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {clusterIP: %s, selector: {app: web}, ports: [{port: 8080, targetPort: 8000}]}}"
	const fetches = "fetch https://api.test/ && ! fetch https://denied.test/"
	k.apply(fmt.Sprintf(service, "web", "10.96.0.20"), fmt.Sprintf(service, "other", "10.96.0.21"), idlePod("web", ""), secretOf("keys", "pod-key"),
		egressPolicy("app", `allow: ["web.default.svc.cluster.local:8080"], publish: [8001/tcp], `+keyFor("keys")),
		podWith("app", "app", fmt.Sprintf("initContainers: [%s, %s], containers: [%s]", containerOf("init", fetches),
			containerOf("sidecar", fetches+" && sleep 1000", "restartPolicy: Always"),
			containerOf("main", "httpd -p 8001 -h /www; httpd -f -p 8000 -h /www", "readinessProbe: {httpGet: {port: 8000}, periodSeconds: 1}"))))
	k.awaitPods("web app")
	k.await("kubectl exec app -- fetch http://web:8080/", "a page")
	k.refuses("kubectl exec app -- fetch http://other:8080/", "refused")
	k.refuses("kubectl exec app -- fetch http://10.96.0.21:8080/", "refused")
	require.Zero(t, k.DNS.Asked("other.default.svc.cluster.local"))
	k.apply(egressPolicy("app", `allow: ["web.default.svc.cluster.local:8080", "other:8080"], publish: [8001/tcp], `+keyFor("keys")))
	k.await("kubectl exec app -- fetch http://other:8080/", "a page")
	address := k.sh("kubectl get pod app -o jsonpath={.status.podIP}")
	require.Equal(t, "a page\n", k.sh("kubectl exec web -- fetch http://"+address+":8001/"))
	k.refuses("kubectl exec web -- busybox timeout 2 fetch http://"+address+":8000/", "exit code")

	k.sh(`echo '{"securityContext": {"capabilities": {"drop": ["ALL"]}}}' >../debug.json
		kubectl debug app -c guest --image localhost/base --image-pull-policy Never --profile baseline --custom ../debug.json -- sh -c '` + fetches + "'")
	for _, container := range []string{"init", "sidecar", "guest"} {
		k.await("cat ../audit.jsonl", `"pod":"app".*"container":"`+container+`".*"credential":"api"`)
		k.await("cat ../audit.jsonl", `"pod":"app".*"container":"`+container+`".*"verdict":"deny","name":"denied.test"`)
	}
	require.False(t, k.Origin.Saw("denied.test"))
	require.Equal(t, "Bearer pod-key", k.sentKey())

	// With this program, as with Cilium's, a socket that asks for the Service connects to the backend.
	backend := k.sh("kubectl get pod web -o jsonpath={.status.podIP}")
	defer k.balanceSockets("10.96.0.20", backend, 8000).Close()
	k.apply(idlePod("balanced", "app"))
	k.awaitPods("balanced")
	require.Equal(t, "a page\n", k.sh("kubectl exec balanced -- fetch http://web:8080/"))
	k.await("cat ../audit.jsonl", `"pod":"balanced".*"name":"web.default.svc.cluster.local".*"lane":"relay"`)
}

func (k kubeHost) balanceSockets(service, backend string, port uint16) io.Closer {
	const addressField, portField = 4, 24 // of struct bpf_sock_addr
	number := func(addr string) int32 { return int32(endian.LittleEndian.Uint32(netip.MustParseAddr(addr).AsSlice())) }
	program := must(ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupSockAddr, AttachType: ebpf.AttachCGroupInet4Connect, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, addressField, asm.Word), asm.JNE.Imm32(asm.R2, number(service), "end"),
		asm.Mov.Imm32(asm.R2, number(backend)), asm.StoreMem(asm.R1, addressField, asm.R2, asm.Word),
		asm.Mov.Imm32(asm.R2, int32(port>>8|port<<8)), asm.StoreMem(asm.R1, portField, asm.R2, asm.Word),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("end"), asm.Return(),
	}}))
	defer program.Close()
	return must(link.AttachCgroup(link.CgroupOptions{Path: cgroup.Dir(runtime.Cgroup(k.cgroup)), Attach: ebpf.AttachCGroupInet4Connect, Program: program}))
}

func (k kubeHost) whatCannotBeGuardedIsRefused(t *testing.T) {
	plainContainer := containerOf("main", "true")
	with := func(context string) string {
		return "[" + strings.Replace(plainContainer, "{capabilities: {drop: [NET_RAW]}}", context, 1) + "]"
	}
	one := "containers: [" + plainContainer + "], "
	k.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}", egressPolicy("any", ""), idlePod("guarded", "any"), idlePod("open", ""))
	for spec, why := range map[string]string{
		one + "hostNetwork: true": "hostNetwork", one + "hostPID: true": "hostPID", one + "runtimeClassName: gvisor": "gVisor",
		one + "volumes: [{name: v, hostPath: {path: /run}}]": "hostPath", one + "dnsConfig: {nameservers: [192.0.2.9]}": "what names mean",
		one + "dnsConfig: {searches: [other.test]}":                 "what names mean",
		one + "hostAliases: [{ip: 192.0.2.9, hostnames: [a.test]}]": "what names mean", one + "initContainers: " + strings.Replace(with("{}"), "main", "init", 1): "NET_RAW",
		"containers: " + with("{privileged: true}"): "privileged", "containers: " + with("{capabilities: {drop: [ALL], add: [net_admin]}}"): "NET_ADMIN",
	} {
		k.refuses(k.applying(podWith("bad", "any", spec))+" --dry-run=server", why)
		k.sh(k.applying(podWith("bad", "", spec)) + " --dry-run=server")
	}
	for _, change := range []string{"guarded sbxd.internal/policy-", "guarded --overwrite sbxd.internal/policy=other", "open sbxd.internal/policy=any"} {
		k.refuses("kubectl label pod "+change, "keeps the label")
	}
	k.refuses(k.applying(idlePod("bad", `""`)), "must name")
	k.sh("kubectl label pod guarded colour=blue")
	k.sh("kubectl apply -f " + example(t, "kubernetes-required") + "; kubectl label namespace default sbxd.internal/required=true")
	k.await(k.applying(idlePod("bad", ""))+" --dry-run=server", "needs the label")
	k.sh(k.applying(idlePod("bad", "any")) + " --dry-run=server; kubectl label namespace default sbxd.internal/required-")
	k.await(k.applying(idlePod("bad", ""))+" --dry-run=server", "created")
	k.refuses("kubectl debug guarded --image localhost/base --profile baseline", "NET_RAW")
	for spec, why := range map[string]string{
		"onDeny: ask": "Unsupported value", "alow: [a.test]": "unknown field", `allow: ["a b c"]`: "should match", "publish: [http]": "should match", "kits: [./mine]": "should match",
		`credentials: {a: {inject: [{"on": a.test, header: X, query: key}]}}`: "at most one",
	} {
		k.refuses(k.applying(egressPolicy("bad", spec)), why)
	}

	k.sh(`kubectl create role author --verb '*' --resource egresspolicies; kubectl create role reader --verb get --resource secrets --resource-name mine
		kubectl create rolebinding author --role author --user ann; kubectl create rolebinding reader --role reader --user ann`)
	k.await(k.applying(egressPolicy("anns", keyFor("mine")))+" --as ann", "created")
	k.refuses(k.applying(egressPolicy("anns", keyFor("theirs")))+" --as ann", "you may not read the Secret theirs")
	k.apply(egressPolicy("theirs", keyFor("theirs")))
	k.refuses(k.applying(egressPolicy("theirs", strings.Replace(keyFor("theirs"), "api.test", "anns.test", 1)))+" --as ann", "you may not read the Secret theirs")
	k.refuses("kubectl get secrets -n kube-system --as system:serviceaccount:default:sbxd-agent", "forbidden")
	k.refuses(helmInstall+" --set 'secretNamespaces={}'", "secretNamespaces") // which is one empty name, and must not mean all

	// The node refuses too.
	k.sh("kubectl delete validatingadmissionpolicybinding sbxd-pods")
	k.await(k.applying(podWith("raw", "any", "containers: "+with("{}"))), "created")
	k.await("kubectl describe pod raw", "with NET_RAW it could get round")
	k.sh(helmInstall)
}

func (k kubeHost) transfersSurviveTheAgent(t *testing.T) {
	k.Origin.HandleFunc("/halves", func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, "first half\n")
		http.NewResponseController(w).Flush()
		k.Origin.Gate(r.Host).Pass(r)
		io.WriteString(w, "second half\n")
	})
	k.apply(secretOf("keys", "pod-key"), egressPolicy("long", "allow: [allowed.test], "+keyFor("keys")), podWith("long", "long", fmt.Sprintf("containers: [%s, %s]",
		containerOf("download", "fetch https://allowed.test/halves; sleep 1000"), containerOf("stream", "fetch https://api.test/halves; sleep 1000"))))
	require.NoError(t, k.Origin.Gate("allowed.test").Await())
	require.NoError(t, k.Origin.Gate("api.test").Await())
	k.await("cat ../audit.jsonl", `"pod":"long".*"kind":"open".*"allowed.test"`)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		k.stopAgent(signal)
		k.sh("kubectl exec long -- fetch https://api.test/")
		k.refuses("kubectl exec long -- fetch https://meanwhile.test/", "no rule")
		k.startAgent()
	}
	k.Origin.Gate("allowed.test").Open()
	k.Origin.Gate("api.test").Open()
	k.await("kubectl logs long download; kubectl logs long stream", "^(first half\nsecond half\n){2}$")
	k.await(`grep -c '"kind":"connect".*meanwhile.test\|"kind":"http".*meanwhile.test' ../audit.jsonl`, "^[2-4]\n")
	assert.Equal(t, "1\n", k.sh(`grep -c '"pod":"long".*"kind":"open".*"allowed.test"' ../audit.jsonl`), "a record is printed once")
	k.apply(egressPolicy("long", "allow: [meanwhile.test]"))
	k.await("kubectl exec long -- fetch https://meanwhile.test/", "hello from")
}

func (k kubeHost) everyFailureEndsClosed(t *testing.T) {
	// A pod that runs tries at once, by name and by address.
	eager := func(name, policy string) string {
		return podWith(name, policy, "containers: ["+containerOf("main", fmt.Sprintf("while :; do busybox timeout 2 fetch https://%s.test/; "+
			"echo %[1]s | nc -w1 %s %d; echo tried; sleep 1; done", name, lab.Shared4, lab.BannerPort))+"]")
	}
	allowing := func(name string) string { return egressPolicy(name, "allow: ["+name+".test]") }
	banners := k.Origin.ContactsOn(lab.BannerPort)
	closedForNow := func(name string) {
		require.False(t, k.Origin.Saw(name+".test"))
		require.Zero(t, k.DNS.Asked(name+".test"))
		t.Cleanup(func() { assert.True(t, k.Origin.Saw(name+".test"), name) })
	}
	awaitOpen := func(name string) { k.await("kubectl logs "+name, "hello from "+name) }

	k.sh("kubectl create namespace team; until kubectl get serviceaccount -n team default; do sleep 0.2; done")
	k.apply(eager("unknown", "unknown"), egressPolicy("invalid", `allow: [invalid.test, "*.com"]`), eager("invalid", "invalid"))
	k.sh(k.applying(secretOf("keys", "team-key"), egressPolicy("keyed", keyFor("keys")), eager("keyed", "keyed")) + " -n team")
	k.await("kubectl describe pod unknown", "sbxd: the EgressPolicy default/unknown: it does not exist")
	k.await("kubectl describe pod invalid", `sbxd: the EgressPolicy default/invalid: .*\*\.com`)
	k.await("kubectl get egresspolicy invalid", `False .*\*\.com`)
	k.await("kubectl describe pod -n team keyed", "add team to the chart's secretNamespaces")
	closedForNow("unknown")
	closedForNow("invalid")
	k.apply(allowing("unknown"), allowing("invalid"))
	awaitOpen("unknown")
	awaitOpen("invalid")
	k.sh("kubectl delete pod -n team keyed; kubectl delete pod invalid")

	// A guard that is killed is replaced.
	first := must(os.Readlink(k.Paths.NameLink(0, "default.unknown")))
	require.NoError(t, syscall.Kill(must(k.Supervisor(first)), syscall.SIGKILL))
	k.await("kubectl exec unknown -- fetch https://denied.test/", "no rule")
	k.sh("kubectl exec unknown -- fetch https://unknown.test/; kubectl delete pod unknown")

	// Without the agent, a labelled pod waits, and any other is untouched.
	k.stopAgent(syscall.SIGKILL)
	k.host("cp ../node/network.conflist ../node/net.d") // as the network's own agent may
	k.apply(allowing("absent"), eager("absent", "absent"), idlePod("untouched", ""))
	k.await("kubectl describe pod absent", "waits for this node's agent")
	k.awaitPods("untouched")
	k.sh("kubectl exec untouched -- fetch http://untouched.test/")
	closedForNow("absent")
	k.startAgent()
	awaitOpen("absent")

	// A pod that the CNI plugin has missed is closed once the agent is back, though it has no policy.
	k.stopAgent(syscall.SIGTERM)
	k.host("rm ../node/net.d/*sbxd*")
	k.apply(idlePod("missed", "missing"))
	k.awaitPods("missed")
	k.sh("kubectl exec missed -- fetch http://missed.test/")
	k.startAgent()
	k.await("kubectl describe pod missed", "the network stays closed")
	k.refuses("kubectl exec missed -- busybox timeout 2 fetch http://missed.test/", "exit code")
	k.sh("kubectl delete pod missed")

	// containerd drops a plugin that is slow, and runs the pod without it.
	require.NoError(t, k.agent.Process.Signal(syscall.SIGSTOP))
	k.apply(allowing("slow"), eager("slow", "slow"))
	k.await("kubectl logs slow", "tried")
	closedForNow("slow")
	require.NoError(t, k.agent.Process.Signal(syscall.SIGCONT))
	k.await("kubectl exec slow -- fetch http://slow.test/", "hello from")
	k.sh("kubectl delete pod slow")

	// Without the API server, a pod keeps its rules, and one whose policy is not known stays closed.
	k.stopAgent(syscall.SIGTERM)
	k.apply(allowing("unasked"), eager("unasked", "unasked"))
	k.await("kubectl describe pod unasked", "waits for this node's agent")
	k.host("cd ../node; touch api.off; kill -9 $(cat api.pid)")
	k.startAgent()
	k.await("cat ../node/kubelet.log", "the EgressPolicy default/unasked: the API server has not answered")
	before := len(k.Origin.Requests("absent.test"))
	k.eventually(func() error { return expectEqual("true", fmt.Sprint(len(k.Origin.Requests("absent.test")) > before)) })
	closedForNow("unasked")
	k.host("rm ../node/api.off")
	awaitOpen("unasked")
	require.Equal(t, banners, k.Origin.ContactsOn(lab.BannerPort))
}

func (k kubeHost) anUninstallRestoresTheNode(t *testing.T) {
	k.apply(egressPolicy("last", "allow: [last.test]"), idlePod("last", "last"))
	k.awaitPods("last")
	k.sh("kubectl exec last -- fetch https://last.test/")
	guard := must(os.Readlink(k.Paths.NameLink(0, "default.last")))

	k.sh("helm uninstall sbxd")
	k.await("ls ../run ../node/cni | xargs", "^ls: [^\n]*No such file[^\n]*\n../node/cni: bridge host-local loopback\n$")
	require.Equal(t, k.read("node/network.conflist"), k.host("cat ../node/net.d/*"))
	k.requireNoCgroup(guard)
	before := len(k.Origin.Requests("last.test"))
	k.refuses("kubectl exec last -- busybox timeout 3 fetch https://last.test/", "exit code")
	require.Len(t, k.Origin.Requests("last.test"), before)
	k.apply(idlePod("afterwards", ""))
	k.awaitPods("afterwards")
	k.sh("kubectl exec afterwards -- fetch http://last.test/; kubectl get egresspolicy last")
}
