package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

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

// expand turns a target of a policy or a flag into a path.
func (u user) expand(target string) string {
	if rest, ok := strings.CutPrefix(target+"/", "~/"); ok {
		return filepath.Join(u.home, rest)
	}
	return filepath.Clean(target)
}

// ownerOf says who gets what is put at path: the user, if it is in the user's home.
func (u user) ownerOf(path string) runtime.Owner {
	if strings.HasPrefix(path, u.home+"/") {
		return u.Owner
	}
	return runtime.Owner{}
}

func (s *sandbox) policyEnv(u user) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Run.Provision.Env)) {
		value := s.Run.Provision.Env[name]
		if rest, ok := strings.CutPrefix(value, "~/"); ok {
			value = u.home + "/" + rest
		}
		env = append(env, name+"="+value)
	}
	return env
}

// survey notes what commands need to know of the root. Once the workload runs, nothing of ours may look into it.
func (b *box) survey() {
	for _, shell := range []string{"/bin/sh", "/bin/bash"} {
		if _, err := b.root.Stat(shell); err == nil {
			b.shell = shell
		}
	}
	// Of the caller's directories, those are kept that the sandbox shares with the host, such as /usr/local/go/bin.
	usual := []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	dirs := []string{b.user.home + "/.local/bin"}
	for _, dir := range filepath.SplitList(string(b.s.Run.Path)) {
		if (strings.HasPrefix(dir, "/usr/") || strings.HasPrefix(dir, "/opt/")) && !slices.Contains(usual, dir) && !slices.Contains(dirs, dir) {
			if info, err := b.root.Stat(dir); err == nil && info.Mode()&0o001 != 0 {
				dirs = append(dirs, dir)
			}
		}
	}
	b.searchPath = strings.Join(append(dirs, usual...), ":")
}

// command describes args, or else the default command, with more variables than the box's own.
func (b *box) command(args, more []string) runtime.Command {
	shell := cmp.Or(b.shell, "/bin/sh")
	switch {
	case len(args) > 0:
	case b.shell == "" && b.s.system.entrypoint != nil:
		args = b.s.system.entrypoint
	default:
		args = []string{shell}
	}
	return runtime.Command{Args: args, Dir: b.dir, Env: slices.Concat([]string{"PATH=" + b.searchPath}, b.s.system.env, []string{
		"HOME=" + b.user.home, "USER=" + b.user.name, "LOGNAME=" + b.user.name, "SHELL=" + shell, "PWD=" + b.dir,
		"SBXD_SANDBOX=" + b.s.Run.Name, "GIT_CONFIG_SYSTEM=" + gitConfig,
	}, trust.Env(), b.env, more, b.keys.Env)}
}

// writeFiles gives the root what is particular to this sandbox.
func (b *box) writeFiles() error {
	b.survey()
	s, u := b.s, b.user
	write := func(path, text string) error { return b.root.WriteFile(path, []byte(text), 0o644, runtime.Owner{}) }
	users, err1 := b.withEntry("/etc/passwd", u.UID, fmt.Sprintf("%s:x:%d:%d::%s:%s", u.name, u.UID, u.GID, u.home, cmp.Or(b.shell, "/bin/sh")))
	groups, err2 := b.withEntry("/etc/group", u.GID, fmt.Sprintf("%s:x:%d:", u.name, u.GID))
	return errors.Join(err1, err2,
		write("/etc/passwd", users),
		write("/etc/group", groups),
		write("/etc/hostname", s.Run.Name+"\n"),
		write("/etc/hosts", "127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t"+s.Run.Name+"\n"),
		write("/etc/resolv.conf", fmt.Sprintf("nameserver %s\nsearch .\noptions edns0\n", firewall.Resolver)),
		// The host's modules (systemd-resolved, LDAP) would look for daemons that are not here.
		write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nprotocols: files\nservices: files\n"),
		b.makeParents(u.home),
		b.root.MkdirAll(u.home, u.Owner),
		b.root.MkdirAll(b.dir, u.Owner))
}

// withEntry returns the account file at path with entry in place of any that has its name or id.
func (b *box) withEntry(path string, id int, entry string) (string, error) {
	data, err := b.root.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	name, _, _ := strings.Cut(entry, ":")
	var text strings.Builder
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] != name && fields[2] != strconv.Itoa(id) {
			text.WriteString(line + "\n")
		}
	}
	return text.String() + entry + "\n", nil
}

// makeParents makes the directories above path.
func (b *box) makeParents(path string) error {
	return errors.Join(b.root.MkdirAll(filepath.Dir(path), b.user.ownerOf(path)), b.root.OpenWayTo(path))
}
