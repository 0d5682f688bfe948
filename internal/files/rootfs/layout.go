package rootfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sbxd/runtime"
)

// The host's modules (systemd-resolved, LDAP) would look for daemons that the sandbox does not have.
const nsswitch = "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nprotocols: files\nservices: files\n"

var usualPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

func survey(root runtime.Files, l Layout) (found Survey) {
	for _, shell := range []string{"/bin/sh", "/bin/bash"} {
		if _, err := root.Stat(shell); err == nil {
			found.Shell = shell
		}
	}
	// The caller's directories stay in PATH if the sandbox has them too, as it may have /usr/local/go/bin.
	dirs := []string{l.User.Home + "/.local/bin"}
	for _, dir := range filepath.SplitList(l.CallerPath) {
		installed := strings.HasPrefix(dir, "/usr/") || strings.HasPrefix(dir, "/opt/")
		if !installed || slices.Contains(usualPath, dir) || slices.Contains(dirs, dir) {
			continue
		}
		if info, err := root.Stat(dir); err == nil && info.Mode()&0o001 != 0 {
			dirs = append(dirs, dir)
		}
	}
	found.Path = strings.Join(append(dirs, usualPath...), ":")
	for _, program := range l.Programs {
		if !l.hasProgram(root, program, cmp.Or(l.ProgramPath, found.Path)) {
			found.Missing = append(found.Missing, program)
		}
	}
	return found
}

func (l Layout) hasProgram(root runtime.Files, program, path string) bool {
	dirs := filepath.SplitList(path)
	if filepath.IsAbs(program) {
		dirs = []string{"/"}
	}
	return slices.ContainsFunc(dirs, func(dir string) bool {
		file := filepath.Join(dir, program)
		_, err := root.Stat(file)
		return err == nil || slices.Contains(l.MountPoints, file)
	})
}

func write(root runtime.Files, l Layout, found Survey, cover func(*os.File) error) error {
	if err := writeSystemFiles(root, l, cmp.Or(found.Shell, "/bin/sh")); err != nil {
		return err
	}
	writeProfile(root)
	// A home or a project may lie in a private directory of the host's /opt. An empty one takes that one's place.
	covering := root
	covering.Cover = cover
	if err := makeDirectories(covering, l); err != nil {
		return err
	}
	l.writeNpmPrefix(root, found.Path)
	for _, file := range l.filesToWrite(root) {
		err := l.makeParents(root, file.Path)
		if err == nil {
			err = root.WriteFile(file.Path, file.Data, file.Mode, l.ownerOf(file.Path))
		}
		if err != nil && !l.leavesAlone(err) {
			return fmt.Errorf("put %s into the sandbox: %w", file.Path, err)
		}
	}
	return nil
}

func writeSystemFiles(root runtime.Files, l Layout, shell string) error {
	users, err := readIfThere(root, "/etc/passwd")
	if err != nil && !l.Resumed {
		return err
	}
	groups, err := readIfThere(root, "/etc/group")
	if err != nil && !l.Resumed {
		return err
	}
	name, uid, gid := l.User.Name, strconv.Itoa(l.User.Owner.UID), strconv.Itoa(l.User.Owner.GID)
	for path, text := range map[string]string{
		"/etc/passwd":        withEntry(users, name, uid, gid, "", l.User.Home, shell),
		"/etc/group":         withEntry(groups, name, gid, ""),
		"/etc/hostname":      l.Hostname + "\n",
		"/etc/hosts":         "127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t" + l.Hostname + "\n",
		"/etc/resolv.conf":   "nameserver " + l.Nameserver + "\n" + resolverOptions,
		"/etc/nsswitch.conf": nsswitch,
	} {
		if l.Resumed && !isLost(root, path) { // it has the users that packages added, and the user's own changes
			continue
		}
		if err := root.WriteFile(path, []byte(text), 0o644, runtime.Owner{}); err != nil {
			return fmt.Errorf("write the sandbox's %s: %w", path, err)
		}
	}
	return nil
}

func readIfThere(root runtime.Files, path string) (string, error) {
	data, err := root.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("read the sandbox's %s: %w", path, err)
	}
	return string(data), nil
}

// withEntry returns the text of passwd or group with a new entry, in place of any that has its name or its id.
func withEntry(accounts, name, id string, rest ...string) string {
	var text strings.Builder
	for line := range strings.Lines(accounts) {
		line = strings.TrimSpace(line)
		fields := strings.SplitN(line, ":", 4)
		if len(fields) > 2 && fields[0] != name && fields[2] != id {
			text.WriteString(line + "\n")
		}
	}
	return text.String() + strings.Join(append([]string{name, "x", id}, rest...), ":") + "\n"
}

func makeDirectories(root runtime.Files, l Layout) error {
	if err := l.makeParents(root, l.User.Home); err != nil {
		return fmt.Errorf("make the sandbox's home: %w", err)
	}
	for _, dir := range []string{l.User.Home, l.WorkDir} {
		if err := root.MkdirAll(dir, l.User.Owner); err != nil {
			return fmt.Errorf("make %s in the sandbox: %w", dir, err)
		}
	}
	if err := l.makeTools(root); err != nil {
		return err
	}
	for _, path := range l.MountPoints {
		if err := l.makeParents(root, path); err != nil && !l.leavesAlone(err) {
			return fmt.Errorf("put %s into the sandbox: %w", path, err)
		}
	}
	return nil
}

// leavesAlone reports whether an error comes of what the workload left on the way. A file is then not written, and a
// mount is checked once the container has it, since only then do symlinks into other mounts lead anywhere.
func (l Layout) leavesAlone(err error) bool { return l.Resumed && errors.Is(err, fs.ErrPermission) }

// makeParents makes the directories above path, and lets the user pass through them.
func (l Layout) makeParents(root runtime.Files, path string) error {
	if err := root.MkdirAll(filepath.Dir(path), l.ownerOf(path)); err != nil {
		return err
	}
	return root.OpenWayTo(path)
}

// ownerOf says who gets what is put at path: the user, if it is in the user's home.
func (l Layout) ownerOf(path string) runtime.Owner {
	if strings.HasPrefix(path, l.User.Home+"/") {
		return l.User.Owner
	}
	return runtime.Owner{}
}

// resolverOptions leave the search list to the sandbox's resolver, and give it the time to try the host's next server.
const resolverOptions = "search .\noptions edns0 timeout:10 attempts:3\n"
