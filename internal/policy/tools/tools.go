// Package tools finds what a user's PATH needs in order to work in a sandbox. It runs in the client, as the user.
//
// Find follows each directory of PATH, and each program in it, to the installation behind it (install.go). Of a version
// manager's directory it takes only the parts that managers.go lists. private.go says what is never shared.
package tools

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
	"sbxd/internal/sys/subpath"
)

// Host describes the user and the sandbox.
type Host struct {
	Home       string
	Project    string   // its real path, or empty
	Repository string   // the real path of the repository that the project is part of, if that is larger
	Mounted    []string // real paths that the sandbox has already
	Image      bool     // the root is an image, and not the host's system
	Getenv     func(name string) string
}

// Found is the result of a search.
type Found struct {
	Tools    api.Tools
	Programs map[string]bool // the names of those on PATH that the host's system does not provide
	Notices  []string
}

// systemDirs are in the default root already.
var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/etc"}

// foreignDir matches directories whose programs cannot run in a sandbox: Windows's under WSL, snaps and Flatpaks.
var foreignDir = lazy.Regexp(`^/mnt/[a-z]/|^/snap/|^/var/lib/snapd/|/flatpak/exports/`)

type finder struct {
	Host
	home       Home
	repository string // what is in it is not trusted
	managers   []*installedManager

	entries map[string]entry
	visited map[string]bool // programs, and directories that were searched for them

	path     []string
	env      map[string]string
	shares   map[string][]string // what each hides
	links    map[string]string
	files    map[string]policy.Content
	programs map[string]bool
	notices  []string
}

func newFinder(host Host) *finder {
	f := &finder{
		Host: host, home: NewHome(host.Home), repository: host.Project,
		entries: map[string]entry{}, visited: map[string]bool{}, env: map[string]string{}, shares: map[string][]string{},
		links: map[string]string{}, files: map[string]policy.Content{}, programs: map[string]bool{},
	}
	if host.Repository != "" && !f.home.isGeneral(host.Repository) { // a home may be a repository of dotfiles
		f.repository = host.Repository
	}
	return f
}

// Find searches the user's PATH. What it cannot read, it leaves out.
func Find(host Host) Found {
	f := newFinder(host)
	f.locateManagers()
	for _, dir := range append(filepath.SplitList(host.Getenv("PATH")), host.Home+"/.local/bin") {
		if dir != "" && !slices.Contains(f.path, filepath.Clean(dir)) && f.addPathDir(dir) {
			f.path = append(f.path, filepath.Clean(dir))
		}
	}
	f.addManagersOfPrograms()
	f.addProjectInterpreters()
	f.addVariables()
	f.linkHome()
	return Found{f.result(), f.programs, f.notices}
}

// addPathDir reports whether dir is of use in the sandbox's PATH.
func (f *finder) addPathDir(dir string) bool {
	if !filepath.IsAbs(dir) {
		return true
	}
	if foreignDir().MatchString(dir) {
		return false
	}
	r := f.follow(dir)
	switch {
	case r.untrusted:
		return true
	case r.real == "" || !r.mode.IsDir():
		return false
	case f.isSystem(r.real) && f.Image:
		return false
	case !f.isSystem(r.real) && f.isPrivate(r.real):
		f.notices = append(f.notices, fmt.Sprintf("--tools leaves out %q of your PATH, since it holds more than programs; "+
			"move them to ~/.local/bin", dir))
		return false
	}
	maps.Copy(f.links, r.links)
	if !f.isSystem(r.real) {
		f.addProgramDir(r.real)
	} else if m := f.managerOf(r.real); m != nil {
		f.addManager(m)
	}
	if !f.isSystem(r.real) || subpath.Within(r.real, "/usr/local") { // where people put links to what is in their home
		for _, path := range glob(r.real, "*") {
			program := f.follow(path)
			if program.isProgram() && !program.untrusted && !f.isSystem(program.real) && f.addProgram(path) {
				f.programs[filepath.Base(path)] = true
			}
		}
	}
	return true
}

func (f *finder) isSystem(path string) bool {
	return withinAny(path, systemDirs) && !subpath.Within(path, f.home.dir)
}

// isPrivate also counts a directory that holds the project, whose files may be hidden, or not shared at all.
func (f *finder) isPrivate(path string) bool {
	return f.home.IsPrivate(path) || f.Project != "" && subpath.Within(f.Project, path)
}

// isShared reports whether the sandbox gets the file at a real path.
func (f *finder) isShared(path string) bool {
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		if hidden, ok := f.shares[dir]; ok {
			return !withinAny(strings.TrimPrefix(path, dir+"/"), hidden)
		}
	}
	return f.isThere(path)
}

// isThere reports whether a path is one that the sandbox has without --tools.
func (f *finder) isThere(path string) bool {
	return f.isSystem(path) || subpath.Within(path, f.Project) || withinAny(path, f.Mounted)
}

// addVariables passes on those that name an installation, if that is there.
func (f *finder) addVariables() {
	names := []string{"VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_EXE", "FNM_MULTISHELL_PATH", "NVM_BIN"}
	if !f.Image { // whose own Java would be led astray
		names = append(names, "JAVA_HOME")
	}
	for _, name := range names {
		value := f.Getenv(name)
		if !filepath.IsAbs(value) {
			continue
		}
		r := f.follow(value)
		if r.real != "" && (!f.Image || !f.isSystem(r.real)) && (f.isShared(r.real) || f.isShared(r.real+"/bin")) {
			f.env[name] = value
			if !r.untrusted {
				maps.Copy(f.links, r.links)
			}
		}
	}
	// A Node.js of the user's has a prefix that `npm install -g` can write to, unless it is in Nix's store.
	if node := f.lookPath("node").real; !f.Image && subpath.Within(node, "/nix") {
		f.env["NPM_CONFIG_PREFIX"] = f.Home + "/.local"
	}
	// `go install` must put programs where PATH finds them. The rest of GOPATH is a cache, which the sandbox has its own of.
	goPath, _, _ := strings.Cut(f.Getenv("GOPATH"), ":")
	for _, dir := range []string{filepath.Join(goPath, "bin"), f.Getenv("GOBIN")} {
		if filepath.IsAbs(dir) && slices.Contains(f.path, dir) && !f.isSystem(dir) {
			f.env["GOBIN"] = dir
		}
	}
}

// lookPath returns the way to the first program of that name on the sandbox's PATH.
func (f *finder) lookPath(name string) route {
	for _, dir := range f.path {
		if r := f.follow(dir + "/" + name); filepath.IsAbs(dir) && r.isProgram() {
			return r
		}
	}
	return route{}
}

// linkHome serves a home that is reached through a symlink. In the sandbox, that home is a directory of its own.
func (f *finder) linkHome() {
	home := filepath.Clean(f.Home)
	if home == f.home.dir {
		return
	}
	maps.DeleteFunc(f.links, func(path, _ string) bool { return subpath.Within(home, path) })
	for _, path := range slices.Concat(sortedKeys(f.shares), sortedKeys(f.links), sortedKeys(f.files)) {
		rest, inHome := strings.CutPrefix(path, f.home.dir+"/")
		if inHome && !withinAny(filepath.Dir(path), sortedKeys(f.shares)) && !strings.HasPrefix(f.files[path].Target, "~") {
			f.links[filepath.Join(home, rest)] = path
		}
	}
}

func (f *finder) result() api.Tools {
	tools := api.Tools{Path: api.Convert[api.Bytes](f.path)}
	for _, name := range sortedKeys(f.env) {
		tools.Env = append(tools.Env, api.Bytes(name+"="+f.env[name]))
	}
	for _, path := range sortedKeys(f.shares) {
		tools.Shares = append(tools.Shares, api.ToolShare{Path: api.Bytes(path), Hide: api.Convert[api.Bytes](f.shares[path])})
	}
	for _, path := range sortedKeys(f.links) {
		if !f.isShared(path) && policy.CheckTarget(path) == nil {
			tools.Links = append(tools.Links, api.ToolLink{Path: api.Bytes(path), Target: api.Bytes(f.links[path])})
		}
	}
	for _, path := range sortedKeys(f.files) {
		if !f.isShared(path) {
			tools.Files = append(tools.Files, f.files[path])
		}
	}
	return tools
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
