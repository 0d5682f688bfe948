package dnsguard

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
)

// Files is the text of resolv.conf and of the hosts file.
type Files struct{ ResolvConf, Hosts string }

// HostNames returns the names in the hosts file.
func (f *Files) HostNames() map[string][]netip.Addr { return parseHosts(f.Hosts) }

// SearchList returns the domains in which resolv.conf has names tried.
func (f *Files) SearchList() []string { return parseResolvConf(f.ResolvConf).search }

// Dots returns resolv.conf's ndots. A name with fewer is first tried in the domains of the search list.
func (f *Files) Dots() int { return parseResolvConf(f.ResolvConf).ndots }

// FollowFiles returns a function that reads the two files. It returns the same pointer until one of them changes.
// Like the C library, it reads a missing file as empty.
func FollowFiles(resolvConf, hosts string) func() *Files {
	var (
		mu     sync.Mutex
		stamps [2]stamp
		files  *Files
	)
	return func() *Files {
		now := [2]stamp{stampOf(resolvConf), stampOf(hosts)}
		mu.Lock()
		defer mu.Unlock()
		if files == nil || now != stamps {
			first, _ := os.ReadFile(resolvConf)
			second, _ := os.ReadFile(hosts)
			stamps, files = now, &Files{string(first), string(second)}
		}
		return files
	}
}

// system parses the host's files whenever they change.
type system struct {
	read    func() *Files
	servers []netip.AddrPort // the administrator's, if any
	dialer  *net.Dialer      // may be nil

	mu     sync.Mutex
	parsed *Files
	config *config
}

// stamp changes whenever a file does.
type stamp struct {
	device, inode uint64
	size          int64
	changed       syscall.Timespec
}

func stampOf(path string) stamp {
	var st syscall.Stat_t
	_ = syscall.Stat(path, &st) // a missing file has the zero stamp
	return stamp{st.Dev, st.Ino, st.Size, st.Ctim}
}

func (s *system) current() *config {
	s.mu.Lock()
	defer s.mu.Unlock()
	if files := s.read(); files != s.parsed {
		s.parsed, s.config = files, parseResolvConf(files.ResolvConf)
		s.config.hosts, s.config.dialer = parseHosts(files.Hosts), s.dialer
		if len(s.servers) > 0 {
			s.config.servers = s.servers
		}
	}
	return s.config
}

// splitLine returns the first word of a line and the others, without any comment.
func splitLine(line string) (first string, rest []string) {
	if i := strings.IndexAny(line, "#;"); i >= 0 {
		line = line[:i]
	}
	fields := strings.Fields(line)
	if len(fields) == 0 {
		return "", nil
	}
	return fields[0], fields[1:]
}

func parseHosts(text string) map[string][]netip.Addr {
	hosts := map[string][]netip.Addr{}
	for line := range strings.Lines(text) {
		first, names := splitLine(line)
		addr, err := netip.ParseAddr(first)
		if err != nil {
			continue
		}
		for _, name := range names {
			hosts[plain(name)] = append(hosts[plain(name)], addr.Unmap().WithZone(""))
		}
	}
	return hosts
}
