package changes

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/lazy"
)

// These bounds make a summary fit in a message. Work beyond maxDelivered is not recorded as taken out.
const maxPieces, maxPiecePath, maxDelivered = 20, 1024, 1500

// The times of files lag behind the clock by up to one tick.
const tick = 10_000_000

// piece is a part of the work in a workspace.
type piece struct {
	api.Work
	Fingerprint workspace.Fingerprint
	Taken       bool // it had come out before this export
	Delivered   bool // it has come out once the streams of this export are saved
}

// delivery says which work the streams of an export hold whole.
type delivery struct {
	files  bool // the project's changed files
	bundle bool // the new history of the project's repository
	git    bool // what `sbxd branch` takes: that history, LFS objects, and what git would add in every checkout
}

// inventory lists the work in a workspace.
type inventory struct {
	*sandboxFiles
	ledger    workspace.Ledger
	taken     map[workspace.Fingerprint]bool
	newest    map[string]int64 // the latest change at or below a path that was copied
	delivered delivery
	pieces    []piece
	ignored   map[string]ignoredOutput // by their paths inside the sandbox
}

func newInventory(files *sandboxFiles, ledger workspace.Ledger, delivered delivery) *inventory {
	v := &inventory{sandboxFiles: files, ledger: ledger, delivered: delivered, ignored: map[string]ignoredOutput{}}
	v.taken, v.newest = map[workspace.Fingerprint]bool{}, map[string]int64{}
	for _, fingerprint := range ledger.Taken {
		v.taken[fingerprint] = true
	}
	return v
}

// state builds a fingerprint from names, ids and the times of files. It reads no content.
type state struct{ hash.Hash }

func newState(parts ...string) state {
	s := state{sha256.New()}
	s.add(parts...)
	return s
}

func (s state) add(parts ...string) {
	for _, part := range parts {
		fmt.Fprintf(s, "%s\x00", part)
	}
}

// addFile adds a file by the time of its last change, which no workload can set.
func (s state) addFile(name string, n *node) {
	if n == nil {
		n = &node{}
	}
	fmt.Fprintf(s, "%s\x00%d %d %d\x00", name, n.mode, n.size, n.changed)
}

func (s state) fingerprint() workspace.Fingerprint {
	return workspace.Fingerprint(fmt.Sprintf("%x", s.Sum(nil)[:16]))
}

// add adds a piece that lies at the paths in holders, so that it has come out if all of them were copied.
func (v *inventory) add(work api.Work, s state, delivered bool, holders ...string) *piece {
	s.add(string(work.Kind), string(work.Path))
	p := piece{Work: work, Fingerprint: s.fingerprint(), Delivered: delivered}
	p.Taken = v.taken[p.Fingerprint] || holders != nil && !slices.ContainsFunc(holders, v.notCopied)
	v.pieces = append(v.pieces, p)
	return &v.pieces[len(v.pieces)-1]
}

// notCopied reports whether no copy has what is now at a path.
func (v *inventory) notCopied(file string) bool {
	for _, c := range v.ledger.Copies {
		copied := string(c.Path)
		if !within(copied, file) || v.resolve(copied).overlay != v.resolve(file).overlay {
			continue
		}
		if _, known := v.newest[copied]; !known {
			v.newest[copied] = v.newestAt(copied)
		}
		if v.newest[copied]+tick < c.Started.UnixNano() {
			return false
		}
	}
	return true
}

func (v *inventory) newestAt(file string) (newest int64) {
	if n := v.resolve(path.Dir(file)).file(path.Base(file)); n != nil {
		newest = n.changed
	}
	v.resolve(file).eachWritten("", func(_ string, n *node) { newest = max(newest, n.changed) })
	return newest
}

// eachWritten visits what the sandbox wrote below l, in order.
func (l location) eachWritten(dir string, visit func(name string, n *node)) {
	written := l.written()
	for _, name := range slices.Sorted(maps.Keys(written)) {
		n, file := written[name], path.Join(dir, name)
		visit(file, n)
		if n.isDir() && len(file) < unix.PathMax {
			location{overlay: l.overlay, now: directory{upper: n.path(), hasUpper: true}}.eachWritten(file, visit)
		}
	}
}

func (v *inventory) command(verb string) string { return "sbxd " + verb + " " + v.record.Name }

// copyCommand copies a path to a new name in the current directory, where it cannot replace a file of the project.
// No two paths get the same name, also in the advice of different commands.
func (v *inventory) copyCommand(file string) string {
	quote := func(text string) string { return audit.ShellQuote(audit.Printable(text)) }
	name := strings.TrimLeft(path.Base(file), "./")
	if file != path.Join(v.project.path, name) {
		name = fmt.Sprintf("%.8s-%s", newState(file).fingerprint(), name)
	}
	to := v.record.Name + "-" + name
	return fmt.Sprintf("sbxd cp %s %s", quote(v.record.Name+":"+file), quote(to))
}

// addCopyOnly adds a piece that only `sbxd cp` takes out.
func (v *inventory) addCopyOnly(kind api.WorkKind, file, reason string) *piece {
	work := api.Work{Kind: kind, Path: api.Bytes(file), Reason: reason, Command: v.copyCommand(file), Keeps: true}
	return v.add(work, newState(), false, file)
}

// changedFiles is what a comparison of the project found.
type changedFiles struct {
	state     state
	paths     []string
	present   []string // those that were not deleted
	inProject bool     // the host has every one already
	partial   bool     // the patch does not have every one
	unread    problems // the problems that may have hidden some
	omitted   omissions
}

func (f *changedFiles) add(c change) {
	f.paths = append(f.paths, c.path)
	if c.after != nil {
		f.present = append(f.present, c.path)
	}
	f.state.addFile(c.path, c.after)
}

func (v *inventory) addFiles(f changedFiles, checkouts []*checkout) {
	add := func(paths []string, what string, s state, delivered bool) *piece {
		work := api.Work{
			Kind: api.ChangedFiles, Path: v.record.Project, Command: v.command("apply"), Keeps: true,
			Reason: fmt.Sprintf("%s %s: %s", count(len(paths), "file"), what, listFew(paths)),
		}
		p := v.add(work, s, delivered)
		notCopied := func(file string) bool { return v.notCopied(path.Join(v.project.path, file)) }
		p.Taken = p.Taken || f.inProject || v.ledger.Copies != nil && !slices.ContainsFunc(paths, notCopied)
		return p
	}
	if f.paths != nil {
		all := *add(f.paths, "changed", f.state, v.delivered.files || v.delivered.git)
		if ignored := v.notAdded(f.present, checkouts); ignored != nil {
			s := newState("ignored")
			for _, name := range ignored {
				s.addFile(name, v.project.file(name))
			}
			p := add(ignored, "changed that git now ignores", s, v.delivered.files)
			p.Taken = p.Taken || !all.Taken && !v.delivered.git // until there is a branch, the first piece names them
		}
	}
	if f.unread != nil {
		v.addCopyOnly(api.UnreadFiles, v.project.path, f.unread[0])
	}
}

// cacheName matches the files and directories that tools make again by themselves.
var cacheName = lazy.Regexp(`^(node_modules|bower_components|__pycache__|__pypackages__|.*\.(py[co]|egg-info|tsbuildinfo)|` +
	`\.(cache|venv|tox|nox|gradle|npm|yarn|pnpm-store|turbo|terraform|eggs|hypothesis|eslintcache|ccache|[\w-]+[_-]cache))$`)

func (v *inventory) noteIgnored(tree location, outputs map[string]ignoredOutput) {
	for name, output := range outputs {
		v.ignored[path.Join(tree.path, name)] = output
	}
}

// addIgnored adds the ignored outputs that were noted, the largest first.
func (v *inventory) addIgnored(checkouts []*checkout) {
	outputs := v.ignored
	trees := map[string]bool{}
	for _, c := range checkouts {
		trees[c.tree.path] = c.kind == worktreeCheckout
	}
	bySize := func(a, b string) int { return cmp.Or(cmp.Compare(outputs[b].size, outputs[a].size), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(outputs), bySize) {
		dir := v.resolve(name)
		if dir.exists() && holdsOnly(dir, trees) {
			continue
		}
		kind := api.IgnoredOutput
		if cacheName().MatchString(path.Base(name)) || dir.file("CACHEDIR.TAG") != nil || dir.file("pyvenv.cfg") != nil {
			kind = api.IgnoredCache
		}
		p := v.addCopyOnly(kind, dir.path, count(outputs[name].files, "ignored file"))
		p.Keeps, p.Size = false, outputs[name].size
	}
}

// holdsOnly reports whether all that was written in dir lies in these trees.
func holdsOnly(dir location, trees map[string]bool) bool {
	if trees[dir.path] {
		return true
	}
	for name, n := range dir.written() {
		if !n.isDir() || len(dir.path) > unix.PathMax || !holdsOnly(dir.below(name), trees) {
			return false
		}
	}
	return true
}

// addRepository adds the work in a repository. The checkouts are its own and then its worktrees.
func (v *inventory) addRepository(checkouts []*checkout, history newHistory, written *objectStore) {
	own := checkouts[0]
	if history.err != nil {
		v.addCopyOnly(api.GitFile, own.common.path, "not all of its commits can be found, since "+history.err.Error())
	}
	if len(history.tips) > 0 {
		s := newState()
		var names []string
		for _, name := range slices.Sorted(maps.Keys(history.tips)) {
			s.add(name, history.tips[name])
			names = append(names, strings.TrimPrefix(name, "refs/heads/"))
		}
		p := v.addInCheckout(own, api.Commits, own.describe()+" has new commits: "+listFew(names), s, own.common.path)
		p.Delivered = p.Delivered || own.kind == projectCheckout && v.delivered.bundle
	}
	if own.top().kind == projectCheckout { // elsewhere they were downloaded, or else a commit or the index names them
		s, objects := newState(), 0
		dir := own.common.below("lfs/objects")
		dir.eachWritten("", func(name string, n *node) {
			if n.isRegular() && dir.fileAtStart(name) == nil {
				s.add(name)
				objects++
			}
		})
		if objects > 0 {
			v.addInCheckout(own, api.LFSObjects, own.describe()+" has "+count(objects, "new LFS object"), s, dir.path)
		}
	}
	useSHA256 := own.usesSHA256()
	for _, c := range checkouts {
		before := len(v.pieces)
		v.addCheckout(c, written, useSHA256)
		isQuiet := len(v.pieces) == before && (c != own || len(history.tips) == 0)
		if isQuiet && c.kind != submoduleCheckout && c.tree.now.hasUpper && c.tree.overlay != v.project.overlay {
			v.addCopyOnly(api.CleanCheckout, c.path(), c.describe()+" has no work of its own").Keeps = false
		}
	}
}

func (v *inventory) addCheckout(c *checkout, written *objectStore, useSHA256 bool) {
	for _, file := range unknownGitFiles(c.dir, "") {
		kind := api.GitFile
		if file.operation {
			kind = api.Operation
		}
		v.addCopyOnly(kind, path.Join(c.dir.path, file.name), file.reason)
	}
	// The files of the project's other checkouts are among its changed files.
	hasOwnFiles := c.tree.now.hasUpper && (c.kind == worktreeCheckout || c.tree.overlay != v.project.overlay)
	if !hasOwnFiles && !c.dir.now.hasUpper {
		return
	}
	index := c.now().readStaging(useSHA256)
	if index.err != nil {
		v.addCopyOnly(api.GitFile, c.dir.path, "git's index cannot be read: "+index.err.Error())
	}
	var files, staged []string
	if hasOwnFiles {
		var ignored map[string]ignoredOutput
		files, ignored = c.unstaged(index, v.record.GlobalIgnore())
		if c.kind == worktreeCheckout && c.top().kind != outsideCheckout {
			v.noteIgnored(c.tree, ignored)
		}
	}
	stagedState := newState()
	for _, entry := range c.onlyStaged(index, written, useSHA256) {
		staged = append(staged, entry.Path)
		stagedState.add(entry.Path, fmt.Sprint(entry.ID(), entry.Mode))
	}
	if hasOwnFiles {
		files = append(files, c.stagedPaths(index, useSHA256)...)
		slices.Sort(files)
		files = slices.Compact(files)
	}
	if staged != nil {
		reason := c.describe() + " has content that is only staged: " + listFew(staged)
		v.addInCheckout(c, api.Staged, reason, stagedState, c.common.path)
	}
	if files != nil {
		s := newState()
		for _, name := range files {
			s.addFile(name, c.tree.file(name))
			s.add(index.entries[name].ID(), fmt.Sprint(index.entries[name].Mode))
		}
		v.addInCheckout(c, api.Uncommitted, c.describe()+" has uncommitted work: "+listFew(files), s, c.tree.path)
	}
}

// addInCheckout adds a piece that lies in holder. `sbxd branch` takes it out unless it is outside the project.
func (v *inventory) addInCheckout(c *checkout, kind api.WorkKind, reason string, s state, holder string) *piece {
	work := api.Work{Kind: kind, Path: api.Bytes(c.path()), Reason: reason, Command: v.command("branch"), Keeps: true}
	if c.top().kind == projectCheckout && v.project.overlay != nil {
		return v.add(work, s, v.delivered.git, holder)
	} else if c.kind == projectCheckout && kind == api.Commits { // only its git directory is cow
		work.Command = v.command("apply")
		return v.add(work, s, false, holder)
	}
	work.Command = v.copyCommand(holder)
	if top := c.top().path(); within(top, holder) {
		work.Command = v.copyCommand(top)
	}
	return v.add(work, s, v.delivered.git && c.top().kind == nestedCheckout, holder)
}

func (c *checkout) describe() string {
	return [...]string{
		projectCheckout: "the project's repository", worktreeCheckout: "a worktree", submoduleCheckout: "a submodule",
		nestedCheckout: "a nested repository", outsideCheckout: "a repository outside the project",
	}[c.kind]
}

// list returns the pieces that had not come out before, and the fingerprints of those that this export delivers.
// Pieces beyond maxPieces are joined into one for each weight.
func (v *inventory) list() (listed []piece, delivered []workspace.Fingerprint) {
	var shown, joined [keepsAlways + 1]int
	var rest [keepsAlways + 1]piece
	for _, p := range v.pieces {
		if p.Delivered && !v.taken[p.Fingerprint] && len(delivered) < maxDelivered {
			delivered = append(delivered, p.Fingerprint)
		}
		switch w := p.weight(); {
		case p.Taken:
		case len(p.Path) < maxPiecePath && shown[w] < maxPieces:
			listed = append(listed, p)
			shown[w]++
		default:
			rest[w].Delivered = p.Delivered && (joined[w] == 0 || rest[w].Delivered)
			joined[w]++
			rest[w].Work = api.Work{Kind: p.Kind, Reason: fmt.Sprint(joined[w], " more"), Size: rest[w].Size + p.Size, Keeps: p.Keeps}
		}
	}
	for w, p := range rest {
		if joined[w] > 0 {
			listed = append(listed, p)
		}
	}
	return listed, delivered
}

// weight says what a piece that has not come out stands in the way of.
type weight int

const (
	onlyNamed   weight = iota
	needsForce         // `sbxd rm` without -f
	keepsAlways        // that, and the removal of the workspace at the end of a run
)

func (p piece) weight() weight {
	if p.Keeps {
		return keepsAlways
	} else if p.Kind == api.IgnoredOutput || p.Kind == api.OutsideFiles {
		return needsForce
	}
	return onlyNamed
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
