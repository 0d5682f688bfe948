package networkworker

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sbxd/creds"
	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/egress/keys"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy/config"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// Config describes the resolver and the relay of one network namespace.
type Config struct {
	Sandbox      string // its name, for advice
	Caller       caller.Caller
	Cgroup       runtime.Cgroup
	Network      *os.File
	Admin        config.Config
	Firewall     *firewall.Firewall
	Explain, Ask bool
	CA           *creds.CA
	Keys         *keys.Ring
	Record       func(audit.Record)
	Notice       func(string)
}

const (
	// callTimeout is how long a worker may take to answer before it is killed.
	callTimeout = 30 * time.Second
	// The pause before another worker grows while each ends early, which a workload may be able to cause.
	firstPause, longestPause = 10 * time.Millisecond, 2 * time.Second
	maxMessage               = 32 << 20 // for the list of a full relay's connections
)

// Manager makes sure that a worker runs whenever the sandbox needs one.
type Manager struct {
	config    Config
	listeners listeners
	hostFiles versionedFiles
	stopping  chan struct{}
	wake      *os.File // writing to it or closing it interrupts the wait for a packet
	done      chan struct{}
	stop      func() error
	replaced  atomic.Bool // the worker was ended for new keys, or as idle
	lastUse   atomic.Pointer[time.Time]
	notices   noticeSet

	mu      sync.Mutex                     // held while a worker starts, so that it misses no change of the rules
	current atomic.Pointer[worker.Process] // nil while there is none; it changes under mu
}

// Listen opens the listeners. No process is started until the sandbox sends something to one of them.
func Listen(config Config) (*Manager, error) {
	l, err := listen(config.Network, config.Firewall)
	if err != nil {
		return nil, err
	}
	woken, wake, err := os.Pipe()
	if err != nil {
		l.close()
		return nil, err
	}
	m := &Manager{
		config: config, listeners: l, wake: wake, stopping: make(chan struct{}), done: make(chan struct{}),
		hostFiles: versionedFiles{read: dnsguard.FollowFiles("/etc/resolv.conf", "/etc/hosts")},
	}
	if adoption := config.Firewall.Adopted(); adoption != nil { // whose engine has chosen its name servers
		m.hostFiles.read, m.config.Admin.DNS = containerFiles(adoption.Files, m.hostFiles.read), nil
	}
	m.stop = sync.OnceValue(m.shutDown)
	go func() {
		defer close(m.done)
		defer woken.Close()
		m.run(woken)
	}()
	return m, nil
}

func (m *Manager) run(woken *os.File) {
	awaited := append(slices.Clone(m.listeners), woken)
	var lastFailure string
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		awaited.readable(-1)
		began := time.Now()
		err := m.runWorker()
		if m.isStopping() {
			return
		}
		if (listeners{woken}).readable(0) {
			_, _ = woken.Read(make([]byte, 4096)) // it is only emptied
		}
		if m.replaced.Swap(false) {
			continue
		}
		if time.Since(began) > 5*longestPause {
			pause, lastFailure = firstPause, ""
		}
		if err.Error() != lastFailure {
			lastFailure = err.Error()
			m.config.Notice(lastFailure + "; connections through the relay were cut, and new ones get another worker")
		}
		select {
		case <-m.stopping:
			return
		case <-time.After(pause):
		}
	}
}

func (m *Manager) isStopping() bool {
	select {
	case <-m.stopping:
		return true
	default:
		return false
	}
}

// runWorker starts a worker, and returns why it ended.
func (m *Manager) runWorker() error {
	records := newLedger(func(r audit.Record) { m.noteUse(); m.config.Record(r) })
	p, err := m.start(records)
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	go m.endWhenIdle(p, ended)
	err = p.Err()
	close(ended)
	m.mu.Lock()
	m.current.Store(nil)
	m.mu.Unlock()
	records.close(err)
	return err
}

func (m *Manager) start(records *ledger) (*worker.Process, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.isStopping() {
		return nil, os.ErrClosed
	}
	c := m.config
	ca, err := c.CA.MarshalBinary()
	if err != nil {
		return nil, err
	}
	p, err := Role.Start(worker.Config{
		Identity: worker.AsCaller(c.Caller), Cgroup: c.Cgroup, Handlers: m.handlers(records), MaxMessage: maxMessage,
	})
	if err != nil {
		return nil, err
	}
	s := settings{
		RulesAt: cmp.Or(c.Firewall.Adopted(), &firewall.Adoption{}).RulesAt,
		Adopted: c.Firewall.Adopted() != nil, Sandbox: c.Sandbox, Rules: c.Firewall.Policy().Rules(), Explain: c.Explain, Ask: c.Ask, NameServers: c.Admin.DNS,
		HostFiles: m.hostFiles.current(), NoProxy: c.Admin.NoProxy, CA: ca, Keys: c.Keys.Manifest(),
	}
	if c.Admin.UpstreamProxy != nil {
		s.Proxy = c.Admin.UpstreamProxy.String()
	}
	if _, err := callOrKill(p, startCall, s, m.listeners...); err != nil {
		return nil, errors.Join(p.Explain(err), p.Close())
	}
	m.current.Store(p)
	return p, nil
}

// callOrKill kills a worker that fails or does not answer, since it could no longer be told of a new deny rule.
// Without a worker it returns the zero result.
func callOrKill[In, Out any](p *worker.Process, method rpc.Method[In, Out], in In, files ...*os.File) (out Out, err error) {
	if p == nil {
		return out, nil
	}
	defer time.AfterFunc(callTimeout, p.Kill).Stop()
	out, err = method.Call(context.Background(), p.Conn, in, files...)
	if err != nil {
		p.Close()
	}
	return out, err
}

// ask calls the worker, if one runs. One that has just died has no connections, and so no other answer than none at all.
func ask[In, Out any](m *Manager, method rpc.Method[In, Out], in In) Out {
	m.mu.Lock()
	p := m.current.Load()
	m.mu.Unlock()
	out, _ := callOrKill(p, method, in)
	return out
}

// FollowPolicy returns once the relay has cut what the firewall's policy now forbids. Calls must not overlap.
func (m *Manager) FollowPolicy() { ask(m, setRulesCall, m.config.Firewall.Policy().Rules()) }

// SetKeys ends the worker, which has the old keys, and with it the relay's connections.
func (m *Manager) SetKeys(ring *keys.Ring) {
	m.mu.Lock()
	m.config.Keys = ring
	p := m.current.Load()
	m.current.Store(nil)
	m.mu.Unlock()
	if p != nil {
		m.replaced.Store(true)
		_, _ = callOrKill(p, stopCall, rpc.None{}) // the ledger reports a worker that did not finish
		p.Close()
	}
}

// Activity describes the relay's connections. Everything that happened before is on record when it returns.
func (m *Manager) Activity() Activity { return ask(m, activityCall, rpc.None{}) }

// InUse lists what the relay's connections depend on.
// A lookup calls it, so it must not wait for the lock, which is held while an idle worker finishes its lookups.
func (m *Manager) InUse() []relay.Use {
	uses, _ := callOrKill(m.current.Load(), inUseCall, rpc.None{}) // as in ask
	return uses
}

// Uploading reports whether something that the workload sent may not have been passed on yet.
func (m *Manager) Uploading() bool {
	return m.listeners.readable(0) || ask(m, uploadingCall, rpc.None{})
}

// Stop cuts the relay's connections, and returns once all are on record. It is safe to call twice.
func (m *Manager) Stop() error { return m.stop() }

func (m *Manager) shutDown() error {
	m.mu.Lock()
	close(m.stopping)
	p := m.current.Load()
	m.mu.Unlock()
	m.wake.Close()
	if p != nil {
		_, _ = callOrKill(p, stopCall, rpc.None{}) // the ledger reports a worker that did not finish
		p.Kill()
	}
	<-m.done
	m.listeners.close()
	return nil
}
