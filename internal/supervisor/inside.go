package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/firewall"
	"sbxd/internal/trust"
	"sbxd/runtime"
)

// user is who the command runs as.
type user struct {
	runtime.Owner
	name, home string
}

var plainUserName = regexp.MustCompile(`^[\w][\w.@-]*$`)

// userFor mirrors the caller, so that paths and owners look the same inside, but is root only when asked.
func userFor(c caller.Caller, root bool) user {
	const firstUser = 1000
	u := user{runtime.Owner{UID: firstUser, GID: firstUser}, "agent", "/home/agent"}
	if root {
		return user{name: "root", home: "/root"}
	}
	if c.UID == 0 {
		return u
	}
	u.Owner = runtime.Owner{UID: c.UID, GID: c.GID}
	if plainUserName.MatchString(c.Name) && c.Name != "root" {
		u.name, u.home = c.Name, "/home/"+c.Name
	}
	if home := filepath.Clean(c.Home); strings.Count(home, "/") > 1 && filepath.IsAbs(home) && !strings.ContainsAny(home, ":\n") {
		u.home = home
	}
	return u
}

func (s *sandbox) shell() string {
	if _, err := s.root.Stat("/bin/bash"); err == nil {
		return "/bin/bash"
	}
	return "/bin/sh"
}

func (s *sandbox) command() []string {
	if len(s.Run.Args) == 0 {
		return []string{s.shell()}
	}
	return api.Convert[string](s.Run.Args)
}

// environment lists the variables. Of two with one name, the later counts.
func (s *sandbox) environment(dir string) []string {
	return slices.Concat([]string{
		"PATH=" + s.searchPath(), "HOME=" + s.user.home, "USER=" + s.user.name, "LOGNAME=" + s.user.name,
		"SHELL=" + s.shell(), "PWD=" + dir, "SBXD_SANDBOX=" + s.Run.Name,
	}, trust.Env(), s.env, s.keys.Env)
}

// searchPath keeps those of the caller's directories that the sandbox shares with the host, such as /usr/local/go/bin.
func (s *sandbox) searchPath() string {
	usual := []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	dirs := []string{s.user.home + "/.local/bin"}
	for _, dir := range filepath.SplitList(string(s.Run.Path)) {
		if (strings.HasPrefix(dir, "/usr/") || strings.HasPrefix(dir, "/opt/")) && !slices.Contains(usual, dir) && !slices.Contains(dirs, dir) {
			if info, err := s.root.Stat(dir); err == nil && info.Mode()&0o001 != 0 {
				dirs = append(dirs, dir)
			}
		}
	}
	return strings.Join(append(dirs, usual...), ":")
}

// writeFiles gives the root what is particular to this sandbox.
func (s *sandbox) writeFiles() error {
	u := s.user
	write := func(path, text string) error { return s.root.WriteFile(path, []byte(text), 0o644, runtime.Owner{}) }
	users, err1 := s.withEntry("/etc/passwd", u.UID, fmt.Sprintf("%s:x:%d:%d::%s:%s", u.name, u.UID, u.GID, u.home, s.shell()))
	groups, err2 := s.withEntry("/etc/group", u.GID, fmt.Sprintf("%s:x:%d:", u.name, u.GID))
	return errors.Join(err1, err2,
		write("/etc/passwd", users),
		write("/etc/group", groups),
		write("/etc/hostname", s.Run.Name+"\n"),
		write("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t"+s.Run.Name+"\n"),
		write("/etc/resolv.conf", fmt.Sprintf("nameserver %s\nsearch .\noptions edns0\n", firewall.Resolver)),
		// The host's modules (systemd-resolved, LDAP) would look for daemons that are not here.
		write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nprotocols: files\nservices: files\n"),
		s.root.MkdirAll(filepath.Dir(u.home), runtime.Owner{}),
		s.root.MkdirAll(u.home, u.Owner))
}

// withEntry returns the account file at path with entry in place of any that has its name or id.
func (s *sandbox) withEntry(path string, id int, entry string) (string, error) {
	data, err := s.root.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	name, _, _ := strings.Cut(entry, ":")
	var b strings.Builder
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] != name && fields[2] != strconv.Itoa(id) {
			b.WriteString(line + "\n")
		}
	}
	return b.String() + entry + "\n", nil
}

// makeParents makes the directories above path, which are the user's if they are in the user's home.
func (s *sandbox) makeParents(path string) error {
	owner := runtime.Owner{}
	if strings.HasPrefix(path, s.user.home+"/") {
		owner = s.user.Owner
	}
	return s.root.MkdirAll(filepath.Dir(path), owner)
}
