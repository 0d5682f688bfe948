package networkworker

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/policy"
	"sbxd/internal/sys/descriptor"
)

// In a namespace that another engine has made, the worker dials from inside, with sockets that the supervisor makes.

// dialInside is a net.Dialer's Control. The loopback is the host's, but for the address of Docker's resolver.
func (s *server) dialInside(network, address string, socket syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil || to.Addr().IsLoopback() && to.Addr() != bpf.EngineResolver {
		return err
	}
	kind := firewall.SocketKind{IPv6: strings.HasSuffix(network, "6"), UDP: strings.HasPrefix(network, "udp")}
	inside, err := socketCall.Call(s.supervisor, kind)
	if err != nil {
		return err
	}
	defer inside.Close()
	return descriptor.Use(inside, func(from int) (err error) {
		failure := socket.Control(func(to uintptr) {
			err = errors.Join(unix.SetNonblock(from, true), unix.Dup3(from, int(to), unix.O_CLOEXEC))
		})
		return errors.Join(failure, err)
	})
}

// findPeers resolves names that no client has asked for, and so puts nothing on record.
func (s *server) findPeers(ctx context.Context, names []policy.Name) ([]firewall.Resolution, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	kinds := []dnsguard.Type{dnsguard.A, dnsguard.AAAA}
	found := make([]firewall.Resolution, len(names)*len(kinds))
	var all sync.WaitGroup
	for i := range found {
		all.Go(func() {
			found[i] = s.resolver.begin(kinds[i%len(kinds)], firewall.Socket{}).resolve(ctx, string(names[i/len(kinds)]))
		})
	}
	all.Wait()
	return found, nil
}

// Resolve looks names up for the firewall, and starts a worker for that if none runs.
func (m *Manager) Resolve(names []policy.Name) []firewall.Resolution {
	m.noteUse()
	for deadline := time.Now().Add(5 * time.Second); !m.hasWorker() && !m.isStopping() && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		_, _ = m.wake.Write([]byte{0}) // it is closed only when we stop
	}
	return ask(m, findPeersCall, names)
}

func (m *Manager) hasWorker() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current.Load() != nil
}

// containerFiles returns what reads the files by which a container's names are resolved.
//
// Docker's resolver knows only the container's peers. It passes other questions on from inside the namespace, where they
// are dropped, and says so at once. So the host's servers are listed after it.
func containerFiles(container, host func() *dnsguard.Files) func() *dnsguard.Files {
	var last [2]*dnsguard.Files
	var joined *dnsguard.Files
	return func() *dnsguard.Files {
		if now := [2]*dnsguard.Files{container(), host()}; now != last {
			last, joined = now, new(*now[0])
			if strings.Contains(joined.ResolvConf, "nameserver "+bpf.EngineResolver.String()) {
				for line := range strings.Lines(now[1].ResolvConf) {
					if strings.HasPrefix(line, "nameserver") {
						joined.ResolvConf += "\n" + line
					}
				}
			}
		}
		return joined
	}
}
