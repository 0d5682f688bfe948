// Package agent is the node agent. It is an NRI plugin (nri.go) that has sbxd's service guard each labelled pod (pod.go),
// and keeps that service's stored policies equal to the cluster's (policies.go).
//
// The service is its child, with an installation of its own under /run, so no key reaches a disk. The guards are the
// service's supervisors. They have cgroups of their own and the node's mounts, and so outlive both.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/time/rate"

	"sbxd/internal/kube/cluster"
	"sbxd/internal/kube/cni"
	"sbxd/internal/kube/containerd"
	"sbxd/internal/policy/config"
	"sbxd/internal/sys/install"
)

// Options say where things are on the node.
type Options struct {
	Node, Taint       string
	Account           string // the directory of the service account's files
	Sbxd              string // the binary to install
	Dir               string // for all that is ours
	CNIBin, CNIConfig string
	Containerd, NRI   string // sockets
	Listen            string // for metrics and readiness
}

func (o Options) lockFile() string { return filepath.Join(o.Dir, "agent.lock") }
func (o Options) podsDir() string  { return filepath.Join(o.Dir, "pods") }

// binaries are in the directory of CNI's, since /run may not allow programs.
func (o Options) binaries() (plugin, sbxd string) {
	return filepath.Join(o.CNIBin, cni.Name), filepath.Join(o.CNIBin, "sbxd")
}

type agent struct {
	Options
	ctx      context.Context // ends when the agent stops
	cluster  *cluster.Cluster
	runtime  containerd.Client
	service  service
	policies *policies
	metrics  *metrics
	events   *rate.Limiter
	work     sync.WaitGroup

	chained, connected, restoring atomic.Bool

	printing sync.Mutex
	output   io.Writer

	mu   sync.Mutex
	pods map[string]*pod // by the id of the sandbox
}

// Run runs the agent until ctx ends, and writes audit records to output.
func Run(ctx context.Context, o Options, output io.Writer) (err error) {
	a := &agent{Options: o, output: output, pods: map[string]*pod{}, events: rate.NewLimiter(1, 25)}
	a.service.paths = install.Paths{Socket: filepath.Join(o.Dir, "sbxd.sock"), State: filepath.Join(o.Dir, "state"), Config: filepath.Join(o.Dir, "config")}
	if a.cluster, err = cluster.Connect(o.Account); err != nil {
		return err
	}
	if a.runtime, err = containerd.Connect(o.Containerd); err != nil {
		return err
	}
	defer a.runtime.Close()
	changed := newSignal()
	settings := a.cluster.Settings(ctx, changed.raise)
	a.policies = &policies{cluster: a.cluster, service: a.service, followed: map[string]*followed{}}
	stopServing, err := a.serveMetrics()
	if err != nil {
		return err
	}
	defer stopServing()
	for restored := false; ctx.Err() == nil; restored = true {
		if _, err := settings.Get(); isUninstalled(settings) || restored && err != nil { // until the chart is back
			changed.await(ctx, time.Hour)
		} else if err := a.guard(ctx, settings, changed); err != nil {
			return err
		}
	}
	return nil
}

func isUninstalled(settings *cluster.Watched[cluster.Settings]) bool {
	current, _ := settings.Get() // what is not known is not asked for
	return current.Data.Uninstall == "true"
}

// guard returns when ctx ends, or once it has restored the node.
func (a *agent) guard(ctx context.Context, settings *cluster.Watched[cluster.Settings], changed signal) error {
	if err := a.prepareNode(); err != nil {
		return err
	}
	_, sbxd := a.binaries()
	ended, stopService, err := a.service.start(ctx, sbxd)
	if err != nil {
		return err
	}
	defer stopService()
	var cancel func()
	a.ctx, cancel = context.WithCancel(ctx)
	stop := func() { cancel(); a.work.Wait() }
	defer stop()
	a.work.Go(a.serveNRI)
	var complaint once
	for ctx.Err() == nil && !isUninstalled(settings) {
		select {
		case err := <-ended:
			return fmt.Errorf("sbxd's service has ended (%w); see %s", err, a.service.paths.Log())
		default:
		}
		complaint.log("prepare the node", errors.Join(a.applySettings(settings), a.chain()))
		changed.await(ctx, time.Second)
	}
	if ctx.Err() != nil {
		return nil
	}
	a.restoring.Store(true)
	defer a.restoring.Store(false)
	stop()
	return a.restoreNode(ctx, stopService)
}

// chain keeps the plugin in the node's network, and opens the node to pods once it is.
func (a *agent) chain() error {
	ctx, cancel := context.WithTimeout(a.ctx, 5*time.Second)
	defer cancel()
	if !a.chained.Load() { // with the wrong socket, the plugin would refuse every pod, labelled or not
		if err := a.runtime.Check(ctx); err != nil {
			return fmt.Errorf("ask containerd at %s (the chart's node.containerd says where): %w", a.Containerd, err)
		}
	}
	err := cni.Install(a.CNIConfig, cni.Settings{Containerd: a.Containerd, AgentLock: a.lockFile()})
	if a.chained.Store(err == nil); err != nil || a.Taint == "" || !a.connected.Load() {
		return err
	}
	if err := a.cluster.Untaint(ctx, a.Node, a.Taint); err != nil {
		return fmt.Errorf("remove the taint %s: %w", a.Taint, err)
	}
	a.Taint = ""
	return nil
}

// applySettings hands the ceiling to the service. Without settings, or with bad ones, nothing is allowed.
func (a *agent) applySettings(settings *cluster.Watched[cluster.Settings]) error {
	current, err := settings.Get()
	if errors.Is(err, cluster.ErrUnknown) || errors.Is(err, cluster.ErrDenied) {
		return fmt.Errorf("the ConfigMap sbxd: %w", err)
	}
	path, text := config.Path(a.service.paths), current.Data.Config
	if err == nil {
		_, err = config.Bounds("config.json", []byte(text))
	}
	if err != nil {
		err, text = cluster.BadSettings(err), `{"ceiling": []}`
	}
	if old, _ := os.ReadFile(path); string(old) != text { // or there was none
		if err := renameio.WriteFile(path, []byte(text), 0o600, renameio.WithTempDir(a.service.paths.Config)); err != nil {
			return err
		}
	}
	a.policies.setSettings(text, err)
	return err
}

// restoreNode leaves the pods that were guarded closed.
func (a *agent) restoreNode(ctx context.Context, stopService func()) error {
	if err := cni.Uninstall(a.CNIConfig); err != nil {
		return err
	}
	a.chained.Store(false)
	if err := a.service.releaseAll(ctx); err != nil {
		return err
	}
	stopService()
	time.Sleep(2 * time.Second) // containerd reads the network anew, and calls that have begun end
	plugin, sbxd := a.binaries()
	slog.Info("the node is restored")
	return errors.Join(os.Remove(plugin), os.Remove(sbxd), os.RemoveAll(a.Dir))
}

// signal wakes a goroutine.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) await(ctx context.Context, longest time.Duration) {
	select {
	case <-s:
	case <-ctx.Done():
	case <-time.After(longest):
	}
}

// once logs an error that lasts only when it begins.
type once struct{ last string }

func (o *once) log(what string, err error) {
	if text := fmt.Sprint(err); text != o.last {
		if o.last = text; err != nil {
			slog.Error(what, "err", err)
		}
	}
}
