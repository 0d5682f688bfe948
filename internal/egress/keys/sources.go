package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/creds"
	"sbxd/internal/egress/awskeys"
	"sbxd/internal/policy"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/textfile"
)

const (
	defaultRefresh = 15 * time.Minute
	defaultTimeout = 30 * time.Second
)

// Host is what sources may draw on. They use it with the caller's rights alone.
type Host struct {
	Caller      caller.Caller
	Env         []string // the caller's
	NoVariables bool     // the caller is not there, so no key can come from a variable
	Store       Store
	Transport   http.RoundTripper // to token servers; nil for the default
	Logins      string            // the directory through which the caller's sandboxes share renewals
	Notice      func(line string) // may be nil, and must not block
	// CheckFiles, if it is set, may refuse a Ring for its Files and Trusted.
	CheckFiles func(files, trusted []string) error

	renewals *renewals // set by Open
}

func (h Host) getenv(name string) string {
	for _, variable := range slices.Backward(h.Env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// missingError says that a key has not been provided.
type missingError struct{ name, variable string }

func (e missingError) Error() string {
	if e.variable == "" {
		return "none is stored; store one with: sbxd secret set " + e.name
	}
	if e.name == "" {
		return fmt.Sprintf("the variable %s is not set (sudo passes it only with --preserve-env=%[1]s)", e.variable)
	}
	return fmt.Sprintf("none is stored, and the variable %s is not set (sudo passes it only with --preserve-env=%[1]s); "+
		"store one with: sbxd secret set %s", e.variable, e.name)
}

// isMissing reports whether err says that a key has not been provided.
func isMissing(err error) bool {
	_, missing := errors.AsType[missingError](err)
	return missing || errors.Is(err, awskeys.ErrNone)
}

// defaultSource is for a credential with no entry in "secrets".
func (h Host) defaultSource(name string, c policy.Credential) creds.Source {
	if _, err := os.Stat(h.Store.path(name)); err == nil || len(c.Env) == 0 {
		return h.storedSource(name)
	}
	if _, err := os.Stat(h.Store.path(c.Env[0])); err == nil && policy.CheckSecretName(c.Env[0]) == nil {
		return h.storedSource(c.Env[0])
	}
	if h.NoVariables {
		return h.storedSource(name)
	}
	return h.envSource(missingError{name, c.Env[0]})
}

func (h Host) source(s *policy.Secret) (creds.Source, error) {
	if err := s.Check(); err != nil {
		return creds.Source{}, err
	}
	switch {
	case s.Env != "":
		return h.envSource(missingError{variable: s.Env}), nil
	case s.Stored != "":
		return h.storedSource(s.Stored), nil
	case s.File != "":
		return watching(func() stamp { return h.stampAsCaller(s.File) }, func() (creds.Token, error) {
			text, err := h.readFile(s.File)
			return creds.Token{Value: string(text)}, err
		}), nil
	case s.OAuth2 != nil:
		return h.oauth2Source(s.OAuth2)
	case s.GitHubApp != nil:
		g := s.GitHubApp
		return creds.GitHubApp{
			APIURL: cmp.Or(g.APIURL, "https://api.github.com"), AppID: g.AppID, InstallationID: g.InstallationID,
			PrivateKey: func() ([]byte, error) { return h.readFile(g.KeyFile) }, Repositories: g.Repositories, Permissions: g.Permissions,
			Transport: h.Transport,
		}.Source(), nil
	}
	// It does not run in the project, where a tool might find configuration that the workload wrote.
	return creds.Command{
		Args: slices.Concat([]string{h.Caller.Expand(s.Command[0])}, s.Command[1:]), Env: h.commandEnv(), Dir: cmp.Or(h.Caller.Home, "/"), As: h.Caller.Credential(),
		Refresh: cmp.Or(time.Duration(s.Refresh), defaultRefresh), Timeout: cmp.Or(time.Duration(s.Timeout), defaultTimeout),
	}.Source(), nil
}

// commandEnv returns the variables for a command that runs as the caller.
func (h Host) commandEnv() []string {
	who := h.Caller
	if who.UID == 0 {
		return h.Env
	}
	// sudo has set these to root's.
	return slices.Concat(h.Env, []string{"HOME=" + who.Home, "USER=" + who.Name, "LOGNAME=" + who.Name})
}

func (h Host) envSource(missing missingError) creds.Source {
	return creds.Source{Fetch: func(context.Context) (creds.Token, error) {
		if value := h.getenv(missing.variable); value != "" {
			return creds.Token{Value: value}, nil
		}
		return creds.Token{}, missing
	}}
}

func (h Host) storedSource(name string) creds.Source {
	return watching(func() stamp { return stampOf(os.Stat(h.Store.path(name))) }, func() (creds.Token, error) {
		entry, err := h.Store.get(name)
		if errors.Is(err, fs.ErrNotExist) {
			err = missingError{name: name}
		}
		if err != nil {
			return creds.Token{}, err
		}
		return Token{Value: entry.Value, Hosts: entry.Hosts}.parse()
	})
}

// stamp tells one version of a file from another. A file that cannot be reached has the zero stamp.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func stampOf(info fs.FileInfo, err error) stamp {
	if err != nil {
		return stamp{}
	}
	st := info.Sys().(*syscall.Stat_t)
	return stamp{st.Ino, st.Size, st.Ctim}
}

// stampAsCaller uses the caller's rights. Root's would reveal changes to files that the caller cannot reach, and
// would not reach the caller's own files on FUSE or NFS.
func (h Host) stampAsCaller(path string) (current stamp) {
	_ = h.Caller.Do(func() error { // if that fails, so does reading the file
		current = stampOf(os.Stat(h.Caller.Expand(path)))
		return nil
	})
	return current
}

// watching returns a source that is read again whenever its file's stamp has changed.
func watching(current func() stamp, read func() (creds.Token, error)) creds.Source {
	var last atomic.Pointer[stamp]
	last.Store(&stamp{})
	return creds.Source{
		Fetch: func(context.Context) (creds.Token, error) {
			last.Store(new(current()))
			return read()
		},
		Changed: func() bool { return *last.Load() != current() },
	}
}

func (h Host) readFile(path string) ([]byte, error) {
	f, err := h.Caller.Open(h.Caller.Expand(path), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf(`%s is not a regular file; for a pipe, use "command"`, path)
	}
	text, err := textfile.Decode(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
