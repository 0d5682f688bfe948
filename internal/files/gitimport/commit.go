package gitimport

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const gitlinkMode, treeMode = "160000", "040000"

// SkippedGitlinkMode is for a submodule that is marked skip-worktree, and so keeps the commit that the index has. To git
// it is the usual mode, so an older client can read it too.
const SkippedGitlinkMode = "0" + gitlinkMode

// A sync knows the commit of a sandbox's uncommitted work by its subject, and by the trailer with the sandbox's id.
const uncommittedSubject, sandboxTrailer = "Uncommitted work of the sandbox ", "Sandbox-ID"

// commitWork makes commits of a working tree's uncommitted work, as `git add -A` and `git commit` would. tips has the
// commits of the working trees within it, by their paths.
func (i *Import) commitWork(t *incomingTree, sandbox string, tips map[string]string) error {
	g, err := i.worktreeGit(t)
	if err != nil {
		return err
	}
	head, err := g.run("write-tree") // the index is still empty
	if err == nil && t.Head != "" {
		head, err = g.run("rev-parse", "--verify", t.Head+"^{tree}")
	}
	if err != nil {
		return err
	}
	staged, gitlinks, err := t.restoreIndex(g)
	if err != nil {
		return err
	}
	var moved []string
	for _, path := range gitlinks {
		if tip := tips[filepath.Join(string(t.Path), path)]; tip != "" {
			moved = append(moved, gitlinkMode+" "+tip+"\t"+path)
		}
	}
	all, err := i.addFiles(g, t, moved)
	if err != nil {
		return err
	}
	if all != head {
		tip, err := t.commit(g, all, uncommittedSubject+sandbox, i.report.SandboxID)
		if err != nil {
			return err
		}
		t.tip = tip
	}
	only, err := hasOwnContent(g, staged, head, all)
	if err == nil && only {
		t.staged, err = t.commit(g, staged, "Staged work of the sandbox "+sandbox, i.report.SandboxID)
	}
	return err
}

// worktreeGit returns a git with a temporary index, whose working tree has only the changed files.
//
// git starts a filter in the working tree, where a relative command or a Python import would find the workload's files.
// So each filter is moved to the user's own working tree, or to an empty directory. git-lfs always gets the empty one,
// since it takes the size of a file from the file of that name.
func (i *Import) worktreeGit(t *incomingTree) (git, error) {
	empty, target := filepath.Join(t.dir, "empty"), t.owner.target
	if err := os.Mkdir(empty, 0o700); err != nil {
		return git{}, err
	}
	g := t.owner.quarantine.in(t.filesDir()).with("GIT_WORK_TREE="+t.filesDir(), "GIT_INDEX_FILE="+filepath.Join(t.dir, "git-index"),
		"SBXD_EMPTY="+empty, "SBXD_WORKTREE="+cmp.Or(target.worktree, empty))
	config, err := target.run("config", "--list", "-z")
	for _, setting := range records(config) {
		key, command, _ := strings.Cut(setting, "\n")
		if !strings.HasPrefix(key, "filter.") || !strings.HasSuffix(key, ".clean") && !strings.HasSuffix(key, ".process") {
			continue
		}
		if strings.Contains(key, "=") {
			return git{}, fmt.Errorf("the setting %q cannot be passed to git; rename that filter", key)
		}
		if strings.Contains(command, "git-lfs") || strings.Contains(command, "git lfs") {
			command = `cd "$SBXD_EMPTY" || exit; ` + command
		} else if command != "" {
			command = `cd "$SBXD_WORKTREE" || exit; ` + command
		}
		g.settings = slices.Concat(g.settings, []string{key + "=" + command})
	}
	return g, err
}

func (t *incomingTree) list(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(t.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// restoreIndex fills the index as the sandbox had it. It returns the index's tree, and the paths of its submodules.
func (t *incomingTree) restoreIndex(g git) (tree string, gitlinks []string, err error) {
	list, err := t.list(IndexEntry)
	if err != nil {
		return "", nil, err
	}
	var entries []string
	for _, entry := range records(list) {
		info, path, _ := strings.Cut(entry, "\t")
		mode, id, _ := strings.Cut(info, " ")
		if !objectID().MatchString(id) {
			return "", nil, errMalformed
		}
		if mode == gitlinkMode {
			gitlinks = append(gitlinks, path)
		}
		if mode != treeMode {
			entries = append(entries, entry)
			continue
		}
		below, err := g.run("ls-tree", "-r", "-z", id) // a sparse index has one entry for a whole directory
		if err != nil {
			return "", nil, err
		}
		for _, inner := range records(below) {
			entries = append(entries, strings.Replace(inner, "\t", "\t"+strings.TrimSuffix(path, "/")+"/", 1))
		}
	}
	if _, err := g.feed(terminated(entries, "\x00"), "update-index", "-z", "--index-info"); err != nil {
		return "", nil, err
	}
	tree, err = g.run("write-tree", "--missing-ok")
	return tree, gitlinks, err
}

// addFiles brings the index up to date with the files and the submodules, and returns its tree.
func (i *Import) addFiles(g git, t *incomingTree, gitlinks []string) (tree string, err error) {
	for link, target := range t.links {
		if err := os.Symlink(target, link); err != nil {
			return "", err
		}
	}
	removed, err := t.list(RemovedEntry)
	if err != nil {
		return "", err
	}
	for _, step := range []struct {
		input string
		args  []string
	}{
		{terminated(gitlinks, "\x00"), []string{"--index-info"}},
		{removed, []string{"--force-remove", "--stdin"}},
		{terminated(t.files, "\x00"), []string{"--add", "--replace", "--stdin"}},
	} {
		if step.input == "" {
			continue
		}
		if _, err := g.feed(step.input, append([]string{"update-index", "-z"}, step.args...)...); err != nil {
			return "", err
		}
	}
	listed, err := g.run("ls-files", "-z")
	if err != nil {
		return "", err
	}
	sorted := records(listed)
	for _, file := range t.files {
		if _, found := slices.BinarySearch(sorted, file); !found { // git skips such a name, and succeeds
			i.problem("git cannot store a file named %.200q", file)
		}
	}
	return g.run("write-tree", "--missing-ok")
}

// hasOwnContent reports whether a file in the tree staged is in neither of the other two.
func hasOwnContent(g git, staged, head, all string) (bool, error) {
	if staged == head || staged == all {
		return false, nil
	}
	differs := map[string]bool{}
	for _, other := range []string{head, all} {
		out, err := g.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=d", other, staged)
		if err != nil {
			return false, err
		}
		for _, path := range records(out) {
			if differs[path] {
				return true, nil
			}
			differs[path] = true
		}
	}
	return false, nil
}

// commit commits a tree on top of HEAD. If an earlier import has done the same, it returns that commit.
func (t *incomingTree) commit(g git, tree, subject, sandboxID string) (string, error) {
	if id := t.owner.previous.commits[commitKey(tree, t.Head, subject)]; id != "" {
		return id, nil
	}
	args := []string{"commit-tree", "--no-gpg-sign", "-m", subject, "-m", sandboxTrailer + ": " + escapePart(sandboxID), tree}
	if t.Head != "" {
		args = append(args, "-p", t.Head)
	}
	id, err := g.run(args...)
	if err != nil { // git may not know who the user is
		g = g.with("GIT_AUTHOR_NAME=sbxd", "GIT_AUTHOR_EMAIL=sbxd@localhost", "GIT_COMMITTER_NAME=sbxd", "GIT_COMMITTER_EMAIL=sbxd@localhost")
		return g.run(args...)
	}
	return id, nil
}

func commitKey(tree, parents, subject string) string { return tree + " " + parents + " " + subject }
