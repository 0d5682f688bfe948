package changes

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"
	"golang.org/x/sys/unix"

	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/subpath"
)

const maxConfig = 1 << 20

// location is a directory of the sandbox, as it is now and as it was at the start. Its overlay is nil if the workspace
// has no layer for it, as for a directory in a mount or a volume.
type location struct {
	*overlay
	path     string // inside the sandbox
	now, was directory
}

// below returns the directory at a clean, relative path.
func (l location) below(name string) location {
	l.path = path.Join(l.path, name)
	if l.overlay != nil {
		l.now, _ = l.walk(l.now, name)
		l.was, _ = l.walk(l.was, name)
	}
	return l
}

// file returns what is now at a clean, relative path, or nil.
func (l location) file(name string) *node {
	if l.overlay == nil {
		return nil
	}
	_, n := l.walk(l.now, name)
	return n
}

// fileAtStart returns what was at a clean, relative path, or nil.
func (l location) fileAtStart(name string) *node {
	l.now = l.was
	return l.file(name)
}

func (l location) exists() bool { return l.now.hasUpper || l.now.hasLower }

// written lists what the sandbox wrote in the directory.
func (l location) written() map[string]*node {
	if l.overlay == nil {
		return nil
	}
	return l.entries(directory{upper: l.now.upper, hasUpper: l.now.hasUpper}, false)
}

// subdirectories returns the directories in l, sorted by name.
func (l location) subdirectories() (dirs []location) {
	if l.overlay == nil {
		return nil
	}
	entries := l.entries(l.now, false)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if entries[name].isDir() {
			dirs = append(dirs, l.below(name))
		}
	}
	return dirs
}

// within reports whether file is dir or lies below it.
func within(dir, file string) bool {
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

// sandboxFiles is all that a workspace has of its sandbox's filesystem.
type sandboxFiles struct {
	record  *workspace.Workspace
	project location   // without an overlay unless the project is cow
	git     location   // the top of the layers that hold the project's git directory
	roots   []location // what the sandbox wrote outside the project
}

// rootUpper starts the name of an upper layer of the sandbox's root. The layer's path inside follows.
const rootUpper = "root upper "

func newSandboxFiles(record *workspace.Workspace, project, git *overlay, files map[fileName]*os.File) *sandboxFiles {
	s := &sandboxFiles{record: record, project: location{path: string(record.Project)}}
	if project.upper.root != nil {
		s.project = location{project, s.project.path, topNow, topAtStart}
	}
	s.git = s.project
	if git != project {
		// The project's .git file is all that says where the git directory was mounted.
		dir := cmp.Or(s.project.namedBy(s.project.fileAtStart(".git"), "gitdir: "), path.Join(s.project.path, ".git"))
		s.git = location{git, path.Clean(strings.TrimSuffix(dir, string(record.Git.Dir))), topNow, topAtStart}
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if target, ok := strings.CutPrefix(string(name), rootUpper); ok {
			o := newOverlay(files[name], nil, nil, noAttributes)
			o.upper.system = true
			s.roots = append(s.roots, location{overlay: o, path: target, now: directory{hasUpper: true}})
		}
	}
	return s
}

// noAttributes serves a layer that is read without those below it.
func noAttributes(*os.File) (attributes, error) { return attributes{}, nil }

// namedBy returns the path that a file in l holds after prefix, or "".
func (l location) namedBy(file *node, prefix string) string {
	text, _ := file.text(unix.PathMax)
	named, ok := strings.CutPrefix(strings.TrimSpace(text), prefix)
	if !ok {
		return ""
	}
	return l.absolute(named)
}

func (l location) absolute(file string) string {
	if file == "" {
		return ""
	} else if path.IsAbs(file) {
		return path.Clean(file)
	}
	return path.Join(l.path, file)
}

// resolve finds a directory by its clean path inside the sandbox. It follows no symlink.
func (s *sandboxFiles) resolve(dir string) location {
	var top location
	for _, l := range append([]location{s.git, s.project}, s.roots...) {
		if within(l.path, dir) && len(l.path) > len(top.path) {
			top = l
		}
	}
	return top.below(strings.TrimPrefix(dir, top.path))
}

// checkoutKind says how a checkout is related to the project.
type checkoutKind int

const (
	projectCheckout   checkoutKind = iota
	worktreeCheckout               // a linked worktree, which shares the refs and objects of its parent
	submoduleCheckout              // its git directory is below "modules" in its parent's
	nestedCheckout                 // a repository of its own in the project
	outsideCheckout                // a repository of its own elsewhere
)

// checkout is a git directory with its working tree.
type checkout struct {
	kind        checkoutKind
	parent      *checkout // of a worktree or a submodule
	name        string    // of a worktree or a submodule, in its parent's git directory
	dir, common location  // in the same overlay
	tree        location  // it does not exist if the repository is bare, or the tree is not in the workspace
}

// now and atStart return the checkout's git directories, for reading refs.
func (c *checkout) now() repository     { return repository{c.dir.overlay, c.dir.now, c.common.now} }
func (c *checkout) atStart() repository { return repository{c.dir.overlay, c.dir.was, c.common.was} }

// path is where a person would look for the checkout.
func (c *checkout) path() string { return cmp.Or(c.tree.path, c.dir.path) }

// top returns the repository that c is a worktree or a submodule of, however indirectly, or else c.
func (c *checkout) top() *checkout {
	for c.parent != nil {
		c = c.parent
	}
	return c
}

// discovery is a search for checkouts.
type discovery struct {
	*sandboxFiles
	found []*checkout
	seen  map[string]bool // the paths of their git directories and working trees
}

// ownCheckout returns the project's checkout, which need not exist.
func (s *sandboxFiles) ownCheckout() *checkout {
	return &checkout{dir: s.git.below(string(s.record.Git.Dir)), common: s.git.below(string(s.record.Git.Common)), tree: s.project}
}

// checkouts returns the project's repository, if it has one, and every other whose git directory the sandbox wrote to.
// Each is followed by all of its worktrees and submodules, whether they have changed or not.
func (s *sandboxFiles) checkouts() []*checkout {
	d := &discovery{sandboxFiles: s, seen: map[string]bool{}}
	own := s.ownCheckout()
	if own.dir.exists() {
		d.add(own)
	}
	var gitFiles []location // they come last, since most belong to worktrees and submodules
	for _, top := range append([]location{s.project}, s.roots...) {
		if top.overlay == nil {
			continue
		}
		top.upper.findGitNames("", func(name string) {
			tree, dir := top.below(subpath.Parent(name)), top.below(name)
			switch {
			case path.Base(name) != ".git":
				// The files of a bare repository in the project are changes like any others.
				if top.overlay != s.project.overlay && dir.file("HEAD").isRegular() && dir.file("objects").isDir() {
					d.addRepository(dir, location{})
				}
			case dir.exists():
				if len(dir.written()) > 0 { // or else it is only a mount point
					d.addRepository(dir, tree)
				}
			default:
				gitFiles = append(gitFiles, tree)
			}
		})
	}
	for _, tree := range gitFiles {
		if named := tree.namedBy(tree.file(".git"), "gitdir: "); named != "" && !d.seen[tree.path] {
			d.addSeparate(s.resolve(named), tree)
		}
	}
	return d.found
}

func (d *discovery) addRepository(dir, tree location) {
	c := &checkout{kind: outsideCheckout, dir: dir, common: dir, tree: tree}
	if tree.overlay != nil && tree.overlay == d.project.overlay {
		c.kind = nestedCheckout
	}
	d.add(c)
}

// addSeparate adds a working tree whose .git is a file that nothing has accounted for.
func (d *discovery) addSeparate(dir, tree location) {
	if dir.exists() && !d.seen[dir.path] && dir.file("commondir") == nil {
		d.addRepository(dir, tree)
	} else if tree.overlay != d.project.overlay {
		// It was moved by hand, or its repository is shared live. Its git directory is empty, as far as we can see.
		empty := location{overlay: tree.overlay, path: dir.path}
		d.found = append(d.found, &checkout{kind: outsideCheckout, dir: empty, common: empty, tree: tree})
	}
}

func (d *discovery) add(c *checkout) {
	if d.seen[c.dir.path] {
		return
	}
	d.seen[c.dir.path], d.seen[c.tree.path] = true, true
	d.found = append(d.found, c)
	d.addSubmodules(c, c.dir.below("modules"), "")
	if c.kind == worktreeCheckout {
		return
	}
	for _, dir := range c.common.below("worktrees").subdirectories() {
		linked := &checkout{kind: worktreeCheckout, parent: c, name: path.Base(dir.path), dir: dir, common: c.common}
		if dotGit := dir.namedBy(dir.file("gitdir"), ""); dotGit != "" {
			linked.tree = d.resolve(path.Dir(dotGit))
		}
		d.add(linked)
	}
}

// addSubmodules adds the git directories below dir. A submodule's name may have slashes.
func (d *discovery) addSubmodules(parent *checkout, dir location, name string) {
	if len(dir.path) > unix.PathMax {
		return
	}
	if name == "" || !dir.file("HEAD").isFile() {
		for _, inner := range dir.subdirectories() {
			d.addSubmodules(parent, inner, path.Join(name, path.Base(inner.path)))
		}
		return
	}
	c := &checkout{kind: submoduleCheckout, parent: parent, name: name, dir: dir, common: dir}
	settings, _ := readConfig(dir.file("config"))
	if tree := dir.absolute(settings.Section("core").Option("worktree")); tree != "" {
		c.tree = d.resolve(tree)
	}
	d.add(c)
}

// readConfig reads one of git's configuration files. It is not ok if a part could not be read.
func readConfig(file *node) (settings *config.Config, ok bool) {
	text, ok := file.text(maxConfig)
	settings = config.New()
	err := config.NewDecoder(strings.NewReader(strings.TrimPrefix(text, "\ufeff"))).Decode(settings)
	return settings, ok && err == nil
}

// findGitNames calls found with each path below dir that ends in ".git". It reads only names, does not look into a
// directory that is named .git, and stops at the depth at which git would.
func (l *layer) findGitNames(dir string, found func(string)) {
	f, err := l.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		l.note(dir, err)
		return
	}
	entries, err := f.ReadDir(-1)
	f.Close()
	l.note(dir, err)
	var inner []string
	for _, entry := range entries {
		if entry.IsDir() || entry.Name() == ".git" {
			inner = append(inner, entry.Name())
		}
	}
	slices.Sort(inner)
	for _, name := range inner {
		file := path.Join(dir, name)
		if strings.HasSuffix(name, ".git") {
			found(file)
		}
		if name != ".git" && len(file) < unix.PathMax {
			l.findGitNames(file, found)
		}
	}
}
