//go:build kubernetes && measure

package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestMeasureACluster is `make bench-kubernetes`. It prints the figures of docs/kubernetes.md.
func TestMeasureACluster(t *testing.T) {
	const pods, policies = 50, 5000
	k := newKubeHost(t)
	arrived := make(chan time.Time, 1)
	k.Origin.HandleFunc("/arrived", func(http.ResponseWriter, *http.Request) { arrived <- time.Now() })
	start := func(name, policy string) time.Duration {
		k.apply(podWith(name, policy, "automountServiceAccountToken: false, containers: ["+containerOf("main", "fetch http://allowed.test/arrived; exec sleep 10000")+"]"))
		begun := time.Now()
		return (<-arrived).Sub(begun)
	}
	var plainStarts, guardedStarts []time.Duration
	for i := range pods {
		name := fmt.Sprint("guarded-", i)
		k.apply(secretOf(name, "key-of-"+name), egressPolicy(name, "allow: [allowed.test], "+keyFor(name)))
		guardedStarts, plainStarts = append(guardedStarts, start(name, name)), append(plainStarts, start(fmt.Sprint("plain-", i), ""))
	}
	slices.Sort(plainStarts)
	slices.Sort(guardedStarts)
	t.Logf("median time to a pod's first request: %s plain, %s guarded", plainStarts[pods/2], guardedStarts[pods/2])

	time.Sleep(20 * time.Second) // for the guards to become idle
	memory := func(pids string) string {
		return strings.TrimSpace(k.sh(`for pid in ` + pids + `; do cat /proc/$pid/smaps_rollup; done | awk '/^Pss:/ { n += $2 } END { printf "%.1f MiB", n / 1024 }'`))
	}
	guards := "$(cd " + k.Paths.Live() + "; for id in *; do cat /sys/fs/cgroup/sbxd-$id/*/cgroup.procs; done)"
	t.Logf("%d guards with their workers: %s, and in BPF maps and programs %s", pods, memory(guards),
		k.sh(`for pid in `+guards+`; do cat /proc/$pid/fdinfo/* 2>/dev/null || true; done | awk '/^memlock:/ { n += $2 } END { printf "%.1f MiB", n / 1048576 }'`))
	agent := fmt.Sprint(k.agent.Process.Pid)
	describe := func(when string) {
		t.Logf("%s: the agent has %s, and has used %s s of CPU; the API server has these watches:\n%s", when, memory(agent),
			k.sh(`awk '{ printf "%.2f", ($14 + $15) / 100 }' /proc/`+agent+"/stat"),
			k.sh(`kubectl get --raw /metrics | grep '^apiserver_longrunning_requests.*\(egresspolicies\|secrets\|configmaps\)'`))
	}
	describe("with the pods' policies")

	var others []string
	for i := range policies - pods {
		others = append(others, egressPolicy(fmt.Sprint("other-", i), fmt.Sprintf("kits: [github], allow: [host%d.example.com]", i)))
	}
	begun := time.Now()
	var scripts []string
	for some := range slices.Chunk(others, 1000) {
		scripts = append(scripts, strings.Replace(k.applying(some...), "apply", "create --validate=false", 1)+" >/dev/null &")
	}
	k.sh(strings.Join(scripts, " ") + " wait")
	for k.sh("sleep 5; kubectl get egresspolicy | grep -c True") != fmt.Sprintln(policies) {
		require.Less(t, time.Since(begun), 10*time.Minute)
	}
	t.Logf("%d policies were made and had their status after %s; its writer has %s", policies, time.Since(begun).Round(time.Second),
		memory(`$(grep -lsxz status $(find /sys/fs/cgroup`+k.cgroup+` -name cgroup.procs | xargs sed 's,.*,/proc/&/cmdline,') | cut -d/ -f3)`))
	describe("with all")

	k.apply(egressPolicy("guarded-0", "allow: [changed.test]"))
	begun = time.Now()
	k.await("kubectl exec guarded-0 -- fetch http://changed.test/", "hello")
	t.Logf("a change was in force within %s", time.Since(begun).Round(time.Millisecond))
}
