package changes

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/files/apply"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/gitsync"
	"sbxd/internal/sys/subpath"
)

// maxRecent bounds the commits among which the client looks for one that the user has merged.
const maxRecent = 2000

// repositorySync works out which of git's files a sync changes.
type repositorySync struct {
	*sandboxFiles
	own   *checkout
	files []apply.GitFile
	err   error // the first failure to read one
}

func newRepositorySync(files *sandboxFiles) *repositorySync {
	return &repositorySync{sandboxFiles: files, own: files.ownCheckout()}
}

func (r repository) describe() (gitsync.Refs, error) {
	ids, err := r.allRefs()
	head, branch := r.head(ids)
	return gitsync.Refs{Head: head, Branch: branch, IDs: ids}, err
}

func (s *repositorySync) readState() (state gitsync.State, err error) {
	if !s.own.dir.fileAtStart("HEAD").isFile() || !s.own.dir.file("HEAD").isFile() {
		return state, nil
	}
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		if n := s.own.dir.file(name); n.isDir() || n.isFile() {
			return state, fmt.Errorf("nothing was synced: %s is in progress in the sandbox; finish or abort it there", operations[name])
		}
	}
	state.Repository, state.SandboxID = true, s.record.ID
	state.LeftOut = s.leftOut()
	var wasErr, nowErr error
	state.Was, wasErr = s.own.atStart().describe()
	state.Now, nowErr = s.own.now().describe()
	index := s.own.now().readStaging(s.record.Git.SHA256)
	heads := s.submoduleHeads(index)
	for _, entry := range index.entries {
		if head := heads[entry.Path]; entry.Mode == modeGitlink && (head == "" || head == entry.ID() || entry.SkipWorktree) {
			submodule := gitsync.Submodule{Path: api.Bytes(entry.Path), ID: entry.ID(), CheckedOut: head != ""}
			state.LeftOut.Submodules = append(state.LeftOut.Submodules, submodule)
		}
		if entry.Stage != 0 {
			return state, fmt.Errorf("nothing was synced: git has a conflict in %.200q in the sandbox; resolve it there", entry.Path)
		} else if entry.IsSparseDir() {
			state.Problem = "the sandbox's repository has a sparse index"
		}
	}
	if err := errors.Join(nowErr, index.err); err != nil || wasErr != nil {
		state.Problem = fmt.Sprint(errors.Join(err, wasErr))
	} else if s.own.common.file("objects").isSymlink() {
		state.Problem = "the repository's objects are behind a symlink"
	}
	state.Recent = s.recentCommits(state.Now.Head)
	return state, nil
}

func (s *repositorySync) leftOut() gitsync.LeftOut {
	return gitsync.LeftOut{Hide: s.record.Hide, Paths: s.record.Unsynced()}
}

// submoduleHeads returns the commits of the submodules that are checked out, by their paths.
func (s *repositorySync) submoduleHeads(index staging) map[string]string {
	if !slices.ContainsFunc(index.listed, func(e gitfiles.IndexEntry) bool { return e.Mode == modeGitlink }) {
		return nil
	}
	heads := map[string]string{}
	for _, c := range s.checkouts() {
		name, inProject := strings.CutPrefix(c.tree.path, s.own.tree.path+"/")
		if inProject && index.entries[name].Mode == modeGitlink {
			refs, _ := c.now().describe() // a damaged one has no HEAD for git to stage
			heads[name] = refs.Head
		}
	}
	return heads
}

// recentCommits returns the new commits that head leads to, and the older ones that they build on.
func (s *repositorySync) recentCommits(head string) []string {
	if head == "" {
		return nil
	}
	written := openWrittenStore(s.own.common, s.record.Git.Packs)
	defer written.close()
	ids := []string{head}
	for n := 0; n < len(ids); n++ {
		for _, parent := range written.read(ids[n]).links("parent") {
			if len(ids) < maxRecent && !slices.Contains(ids, parent) {
				ids = append(ids, parent)
			}
		}
	}
	return ids
}

// read returns the text of one of git's files, and a change that leaves the file as it is.
func (s *repositorySync) read(in location, name string) (string, apply.GitFile) {
	dir := strings.TrimPrefix(strings.TrimPrefix(in.path, s.git.path), "/")
	file, n := apply.GitFile{Path: api.Bytes(path.Join(dir, name))}, in.file(name)
	text, ok := n.text(maxIndex)
	if !ok {
		s.err = fmt.Errorf("git's file %.200q is too large or damaged", name)
	}
	if n.isRegular() {
		file.Was, _ = apply.TextDigest(strings.NewReader(text)) // reading a string cannot fail
	}
	return text, file
}

// set adds a change that gives a file one line, or removes it if that is empty.
func (s *repositorySync) set(in location, name, line string) {
	_, file := s.read(in, name)
	file.Remove = line == ""
	if line != "" {
		file.Content = []byte(line + "\n")
	}
	s.files = append(s.files, file)
}

// plan orders the changes so that the next sync can go on from any of them: HEAD follows its index and its branch.
func (s *repositorySync) plan(state gitsync.State, offer gitsync.Offer) (apply.GitPlan, error) {
	plan, update := apply.GitPlan{Dir: s.record.Git.Dir, Common: s.record.Git.Common}, offer.Update
	if update == nil {
		return plan, nil
	}
	plan.Pack = offer.Pack
	if len(update.Set) == 0 && update.Head == "" {
		return plan, nil
	}
	s.planShallow(offer.Shallow)
	s.planIndex(offer.Index)
	s.planPackedRefs(update.Set)
	branch := strings.TrimPrefix(update.Head, "ref: ")
	if id := update.Set[branch]; id != "" {
		s.set(s.own.common, branch, id)
	}
	if update.Head != "" {
		s.set(s.own.dir, "HEAD", update.Head)
	} else {
		_, unchanged := s.read(s.own.dir, "HEAD")
		s.files = append(s.files, unchanged)
	}
	for _, name := range slices.Sorted(maps.Keys(update.Set)) {
		if !strings.HasPrefix(name, "refs/") || invalidRef().MatchString(name) {
			return plan, fmt.Errorf("git does not allow %.200q as the name of a ref", name)
		}
		if name != branch {
			s.set(s.own.common, name, update.Set[name])
		}
		if update.Set[name] == "" && s.own.common.file("logs/"+name).isRegular() {
			s.dropLog(name)
		}
	}
	// The digests were taken after the state, and must be those of the same refs.
	now, _ := s.own.now().describe()
	if now.Head != state.Now.Head || now.Branch != state.Now.Branch || !maps.Equal(now.IDs, state.Now.IDs) {
		return plan, errors.New("nothing was synced: git is at work in the sandbox; try again")
	}
	plan.Files = s.files
	return plan, s.err
}

// planRecovery is plan for a sync that was killed. If that had changed the index but not yet HEAD, the index goes back.
func (s *repositorySync) planRecovery(state gitsync.State, killed pendingSync) (apply.GitPlan, error) {
	if state.Repository && state.Problem == "" && state.Now.Head == killed.Head {
		index := s.own.now().readStaging(s.record.Git.SHA256)
		var back []gitsync.IndexChange
		for _, c := range killed.Index {
			if objectOf(index.entries[string(c.Path)]) == c.New {
				back = append(back, gitsync.IndexChange{Path: c.Path, Old: c.New, New: c.Old})
			}
		}
		s.planIndex(back)
	}
	return apply.GitPlan{Dir: s.record.Git.Dir, Common: s.record.Git.Common, Files: s.files}, s.err
}

// dropLog removes the reflog of a ref that goes, unless the sandbox has added to it, and so may need it.
func (s *repositorySync) dropLog(name string) {
	if s.own.common.file("logs/"+name).layer != s.git.upper {
		s.set(s.own.common, "logs/"+name, "")
	}
}

func (s *repositorySync) planShallow(ids []string) {
	text, file := s.read(s.own.common, "shallow")
	known := openWholeStore(s.own.common.subdirectory("objects"))
	defer known.close()
	added := ""
	for _, id := range ids {
		if isObjectID(id) && !strings.Contains(text, id) && known.read(id).kind == 0 {
			added += id + "\n"
		}
	}
	if added != "" {
		file.Content = []byte(text + added)
		s.files = append(s.files, file)
	}
}

// planPackedRefs takes the refs that go out of packed-refs. It locks that file in any case, so no ref is packed meanwhile.
func (s *repositorySync) planPackedRefs(set map[string]string) {
	text, file := s.read(s.own.common, "packed-refs")
	var kept strings.Builder
	var drop bool
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "^") { // which belongs to the tag before it
			_, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			id, changes := set[name]
			drop = changes && id == ""
		}
		if !drop {
			kept.WriteString(line)
		}
	}
	if kept.Len() < len(text) {
		file.Content, file.Remove = []byte(kept.String()), kept.Len() == 0
	}
	s.files = append(s.files, file)
}

func objectOf(e gitfiles.IndexEntry) gitsync.Object {
	if isRemovedSubmodule(e) {
		return gitsync.Object{}
	}
	return gitsync.Object{Mode: e.Mode, ID: e.ID()}
}

// isRemovedSubmodule reports whether an entry stands for a submodule that the user has removed. Its repository stays in
// the sandbox, where `git add -A` would add it again. git neither updates nor commits an entry with these two marks.
func isRemovedSubmodule(e gitfiles.IndexEntry) bool {
	return e.Mode == modeGitlink && e.IntentToAdd && e.SkipWorktree
}

// planIndex brings the index from one commit to another. It keeps what the sandbox has staged and has in no file.
func (s *repositorySync) planIndex(changes []gitsync.IndexChange) {
	_, file := s.read(s.own.dir, "index")
	index, atStart := s.own.now().readStaging(s.record.Git.SHA256), s.own.atStart().readStaging(s.record.Git.SHA256)
	if index.err != nil {
		s.err = index.err
	}
	// A file that is left out is old or missing, which must not look like an edit that takes the user's back.
	isLeftOut, marked := s.leftOut().Matcher(), false
	for name, entry := range index.entries {
		if !entry.SkipWorktree && isLeftOut(name) && !index.holds(entry, s.own.tree.file(name)) {
			entry.SkipWorktree, marked = true, true
			index.entries[name] = entry
		}
	}
	if len(changes) == 0 && !marked {
		return
	}
	heads := s.submoduleHeads(index)
	for _, c := range changes {
		name := string(c.Path)
		entry := index.entries[name]
		staged := objectOf(entry)
		isOwn := staged != c.Old && staged != objectOf(atStart.entries[name]) && entry.Mode != 0 && !entry.IntentToAdd
		if staged == c.New || isOwn && !index.holds(entry, s.own.tree.file(name)) {
			continue
		}
		delete(index.entries, name)
		if c.New.Mode == 0 {
			if head := heads[name]; head != "" && (head == c.Old.ID || entry.SkipWorktree) {
				entry.IntentToAdd, entry.SkipWorktree = true, true
				index.entries[name] = entry
			}
			continue
		}
		for dir := subpath.Parent(name); dir != ""; dir = subpath.Parent(dir) {
			if isRemovedSubmodule(index.entries[dir]) { // files take its place
				delete(index.entries, dir)
			}
		}
		next, err := gitfiles.NewIndexEntry(name, c.New.Mode, c.New.ID)
		if err != nil {
			s.err = err
		}
		next.SkipWorktree = entry.SkipWorktree && !isRemovedSubmodule(entry) || isLeftOut(name)
		if head := heads[name]; head != "" && next.Mode == modeGitlink { // its HEAD stays behind, like a file that is left out
			next.SkipWorktree = head != c.New.ID && (next.SkipWorktree || head == c.Old.ID || isRemovedSubmodule(entry))
		} else if c.AddsSubmodule() { // no sync brings its repository
			next.SkipWorktree = true
		}
		index.entries[name] = next
	}
	file.Content = gitfiles.EncodeIndex(slices.Collect(maps.Values(index.entries)), s.record.Git.SHA256)
	s.files = append(s.files, file)
}
