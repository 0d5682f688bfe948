package gitimport

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/files/apply"
	"sbxd/internal/files/gitsync"
)

// takenFile is a version of the sandbox's that the user's history has gained since the last sync.
type takenFile struct {
	object, fork         gitsync.Object
	copied, changedAgain bool // see gitsync.Base
}

// bases returns the sandbox's versions of files that the user has taken in commits. Both sides went on from those.
func (o *offering) bases(head string) ([]gitsync.Base, error) {
	was := o.state.Was.Head
	if head == "" || head == was || !o.leadsTo(was, was) {
		return nil, nil
	}
	gained, err := o.run("rev-list", "--topo-order", head, "^"+was, "--")
	if err != nil {
		return nil, err
	}
	commits := strings.Fields(gained)
	own, err := o.sandboxCommits(head)
	if err != nil {
		return nil, err
	}
	files, err := o.copiedFiles(commits, own)
	if at := slices.IndexFunc(commits, func(id string) bool { return own[id] }); err == nil && at >= 0 {
		err = o.addMergedFiles(files, commits[at], head)
	}
	if err != nil {
		return nil, err
	}
	return o.readBases(files)
}

// sandboxCommits returns the commits in the user's repository whose files the sandbox has had, and the last sync has not.
func (o *offering) sandboxCommits(head string) (map[string]bool, error) {
	recent := slices.DeleteFunc(slices.Clone(o.state.Recent), func(id string) bool { return !objectID().MatchString(id) })
	since := "^" + o.state.Was.Head
	known, err := o.feed(terminated(append(recent, since), "\n"), "rev-list", "--ignore-missing", "--stdin")
	if err != nil {
		return nil, err
	}
	own := map[string]bool{}
	for id := range strings.FieldsSeq(known) {
		own[id] = true
	}
	// A branch that the user has rebased has its old commit in its reflog.
	uncommitted, err := o.run("rev-list", "--ignore-missing", "--fixed-strings", "--grep="+uncommittedSubject,
		"--format=%H,%P,%at,%ct,%(trailers:key="+sandboxTrailer+",valueonly)", "--branches", "--reflog", head, since, "--")
	for line := range strings.SplitSeq(uncommitted, "\n") {
		fields := strings.Split(line, ",")
		if len(fields) != 5 {
			continue
		}
		id, parent, written, committed, sandbox := fields[0], fields[1], fields[2], fields[3], fields[4]
		// One that the user has rebased or amended has files that the sandbox never had. So has that of a namesake.
		if slices.Contains(o.state.Recent, parent) && written == committed && ids.SameSandbox(sandbox, o.state.SandboxID) {
			own[id] = true
		}
	}
	return own, err
}

// copiedFiles finds what a squash or a rebase has taken: the latest version of each file that both sides have committed.
func (o *offering) copiedFiles(gained []string, own map[string]bool) (map[api.Bytes]takenFile, error) {
	type version struct {
		path   api.Bytes
		object gitsync.Object
	}
	files := map[api.Bytes]takenFile{}
	if len(own) == 0 {
		return files, nil
	}
	ours, err := o.diffTree(terminated(slices.Collect(maps.Keys(own)), "\n"), "--stdin", "--no-commit-id")
	if err != nil {
		return nil, err
	}
	had := map[version]bool{}
	for _, c := range ours {
		had[version{c.Path, c.New}] = true
	}
	theirs, err := o.diffTree(terminated(gained, "\n"), "--stdin", "--no-commit-id")
	for _, c := range slices.Backward(theirs) {
		if had[version{c.Path, c.New}] {
			files[c.Path] = takenFile{object: c.New, copied: true}
		}
	}
	return files, err
}

// addMergedFiles adds the files that the sandbox had changed in a commit that the user has merged.
func (o *offering) addMergedFiles(files map[api.Bytes]takenFile, merged, head string) error {
	fork, _ := o.run("merge-base", o.state.Was.Head, merged) // the histories may be unrelated
	changes, err := o.treeChanges(fork, merged)
	if err != nil {
		return err
	}
	later, err := o.treeChanges(merged, head)
	changedAgain := map[api.Bytes]bool{}
	for _, c := range later {
		_, absent := os.Lstat(filepath.Join(o.worktree, string(c.Path)))
		changedAgain[c.Path] = c.New.Mode != 0 || absent != nil // and not only ignored from now on
	}
	for _, c := range changes {
		files[c.Path] = takenFile{object: c.New, fork: c.Old, changedAgain: changedAgain[c.Path]}
	}
	return err
}

func (o *offering) readBases(files map[api.Bytes]takenFile) (bases []gitsync.Base, err error) {
	maps.DeleteFunc(files, func(_ api.Bytes, f takenFile) bool { return isGitlink(f.object) })
	paths := slices.Sorted(maps.Keys(files))
	var ids []string
	for _, path := range paths {
		for _, object := range []gitsync.Object{files[path].object, files[path].fork} {
			if isBlob(object) {
				ids = append(ids, object.ID)
			}
		}
	}
	from, to := io.Pipe()
	defer from.Close()
	if ids != nil {
		go func() { to.CloseWithError(o.pipe(strings.NewReader(terminated(ids, "\n")), to, "cat-file", "--batch")) }()
	}
	blobs, describer := bufio.NewReader(from), &apply.Recorder{}
	for _, path := range paths {
		f := files[path]
		base := gitsync.Base{Path: path, Copied: f.copied, ChangedAgain: f.changedAgain}
		if isBlob(f.object) {
			base.Version, err = readBlob(blobs, f.object.Mode, describer)
		}
		if isBlob(f.fork) && err == nil {
			base.Fork, err = readBlob(blobs, f.fork.Mode, describer)
		}
		if err != nil {
			return nil, fmt.Errorf("read a version of %.200q: %w", path, err)
		}
		bases = append(bases, base)
	}
	return bases, nil
}

func isGitlink(o gitsync.Object) bool { return fmt.Sprintf("%o", o.Mode) == gitlinkMode }

func isBlob(o gitsync.Object) bool { return o.ID != "" && !isGitlink(o) }

// readBlob reads one answer of `git cat-file --batch`.
func readBlob(blobs *bufio.Reader, mode uint32, describer *apply.Recorder) (*apply.Version, error) {
	var id string
	source := &apply.Source{Kind: apply.KindOfGitMode(mode), Open: func() (io.ReadCloser, error) { return io.NopCloser(blobs), nil }}
	if _, err := fmt.Fscanf(blobs, "%s blob %d\n", &id, &source.Size); err != nil {
		return nil, err
	}
	version, err := describer.Describe(source)
	if err == nil {
		_, err = blobs.Discard(1)
	}
	return version, err
}
