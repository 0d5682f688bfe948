// Package cni is a chained CNI plugin that closes the network of a labelled pod, and its installation on a node.
//
// NRI alone fails open: without its plugin, or when that is slow, the pod runs all the same. The table that this plugin
// puts into the pod's namespace drops everything, until a guard replaces it.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/version"
	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/kube/containerd"
	"sbxd/internal/kube/egresspolicy"
	"sbxd/nft"
)

// Name is the plugin's type, and so the name of its file.
const Name = "sbxd-kube"

// Settings is the plugin's entry in a network's list.
type Settings struct {
	Type       string `json:"type"`
	Containerd string `json:"containerd"` // its socket
	AgentLock  string `json:"agentLock"`  // a file that is locked while the agent is connected
}

// Main turns this process into the plugin, and never returns. In any other process it does nothing.
func Main() {
	if os.Getenv("CNI_COMMAND") == "" {
		return
	}
	nothing := func(*skel.CmdArgs) error { return nil } // the table goes with the namespace
	skel.PluginMainFuncs(skel.CNIFuncs{Add: add, Del: nothing, Check: nothing, GC: nothing, Status: nothing}, version.All, Name)
	os.Exit(0)
}

func add(args *skel.CmdArgs) error {
	var input struct {
		Settings
		PrevResult json.RawMessage
	}
	if err := json.Unmarshal(args.StdinData, &input); err != nil || input.PrevResult == nil {
		return errors.Join(errors.New(Name+" must come after the plugin that makes the network"), err)
	}
	if strings.Contains(args.Args, "K8S_POD_NAME=") {
		if err := closeIfLabelled(input.Settings, args); err != nil {
			return fmt.Errorf("sbxd: %w", err)
		}
	}
	_, err := os.Stdout.Write(input.PrevResult)
	return err
}

func closeIfLabelled(settings Settings, args *skel.CmdArgs) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	runtime, err := containerd.Connect(settings.Containerd)
	if err != nil {
		return err
	}
	defer runtime.Close()
	pod, err := runtime.Pod(ctx, args.ContainerID)
	if _, labelled := pod.Labels[egresspolicy.Label]; err != nil || !labelled {
		return err
	}
	if !strings.HasPrefix(pod.Runtime, "io.containerd.runc.") {
		return fmt.Errorf("a pod under %s has a network stack of its own, and cannot be guarded; leave runtimeClassName out", pod.Runtime)
	}
	// Its containers would get neither placeholders nor the CA. kubelet tries again.
	if !isLocked(settings.AgentLock) {
		return errors.New("the pod waits for this node's agent, which is not running or not connected to NRI; see the DaemonSet sbxd")
	}
	namespace, err := os.Open(args.Netns)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return Close(namespace)
}

// Close drops all traffic in a network namespace, until a guard takes that on.
func Close(namespace *os.File) error {
	conn, err := nft.DialIn(namespace)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.NewInsideTable(&nft.Inside{OwnMark: bpf.OwnMark, Resolver: bpf.EngineResolver}).Install(nil)
}

func isLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}
