package guarded

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"sbxd/internal/audit"
)

// members knows a pod's containers by their cgroups.
type members struct {
	mu    sync.Mutex
	names map[uint32]string
}

func (m *members) add(cgroup, name string) {
	var st unix.Stat_t
	if name == "" || unix.Stat(cgroup, &st) != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.names == nil {
		m.names = map[uint32]string{}
	}
	m.names[uint32(st.Ino)] = name
}

func (m *members) of(p audit.Process) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.names[p.Cgroup]
}

// balancesSockets reports whether a program on a cgroup above this one may change where a socket connects, as Cilium's and
// Calico's do for a Service. Ours would see the Service, and the gate its backend.
func balancesSockets(cgroup string) bool {
	for path := filepath.Dir(cgroup); path != "/"; path = filepath.Dir(path) {
		dir, err := os.Open(path)
		if err != nil {
			return false
		}
		attached, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCGroupInet4Connect})
		if dir.Close(); err != nil { // it is above the hierarchy
			return false
		} else if len(attached.Programs) > 0 {
			return true
		}
	}
	return false
}
