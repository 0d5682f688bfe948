package gitimport

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"sbxd/internal/sys/lazy"
)

// repository is a repository on the host.
type repository struct {
	git
	common   string // the git directory that has its objects and refs
	worktree string // empty unless it is the project's
	sha256   bool
	ours     bool // made by createRepository
}

// openRepository asks git about the repository that it finds.
func openRepository(g git) (*repository, error) {
	gitDir, err := g.run("rev-parse", "--absolute-git-dir")
	if err != nil {
		return nil, err
	}
	// The working tree is named too, since a submodule's may be gone. No command that gets this one reads it.
	g = g.with("GIT_DIR="+gitDir, "GIT_WORK_TREE="+gitDir).in(gitDir)
	out, err := g.run("rev-parse", "--show-object-format", "--git-common-dir")
	if err != nil {
		return nil, err
	}
	format, common, _ := strings.Cut(out, "\n")
	if !filepath.IsAbs(common) {
		common = filepath.Join(gitDir, common)
	}
	common, err = filepath.EvalSymlinks(common)
	return &repository{git: g, common: common, sha256: format == "sha256"}, err
}

// openProject opens the repository whose working tree is project.
func openProject(g git, project string) (*repository, error) {
	for dir := project; ; dir = filepath.Dir(dir) {
		_, err := os.Lstat(filepath.Join(dir, ".git"))
		switch {
		case err == nil && dir != project:
			return nil, fmt.Errorf("a branch needs a whole repository, and the project %s is only a part of one; "+
				"run the sandbox with --dir %s, or take its changes as a patch", project, dir)
		case err == nil:
			r, err := openRepository(g.in(project).with("GIT_CEILING_DIRECTORIES=" + filepath.Dir(project)))
			if err != nil {
				return nil, err
			}
			r.worktree = project
			return r, nil
		case dir == "/":
			return nil, fmt.Errorf("a branch needs a git repository, and the project %s is none; "+
				"run `git init` there first, or take the changes as a patch", project)
		}
	}
}

// submoduleDir matches a submodule's git directory within the project's, where neither a patch nor a copy can write.
var submoduleDir = lazy.Regexp(`^(worktrees/[^/]+/)?modules/`)

// hostDir returns where r's git directory would be on the host, on which the project may have moved.
func (i *Import) hostDir(r *incoming) string {
	project := i.incoming[0]
	if rest, found := strings.CutPrefix(string(r.Dir), string(project.Dir)+"/"); found {
		return i.project.common + "/" + rest
	}
	for _, t := range project.worktrees {
		if rest, found := strings.CutPrefix(string(r.Dir), string(t.Path)+"/"); found && t.Main {
			return i.project.worktree + "/" + rest
		}
	}
	return string(r.Dir)
}

// counterpart returns the user's submodule that r is a copy of, or nil. No other nested repository will do: an earlier
// sandbox may have written it, with a command in its configuration.
func (i *Import) counterpart(r *incoming) *repository {
	dir := i.hostDir(r)
	inCommon, belowCommon := strings.CutPrefix(dir, i.project.common+"/")
	resolved, _ := filepath.EvalSymlinks(dir) // one that is missing has no counterpart
	if !r.Existed || resolved != dir || !belowCommon || !submoduleDir().MatchString(inCommon) {
		return nil
	}
	found, err := openRepository(i.git.in(dir).with("GIT_DIR="+dir, "GIT_WORK_TREE="+dir))
	if err != nil || found.common != dir || found.sha256 != r.SHA256 {
		return nil
	}
	return found
}

// createRepository makes a bare repository, in the project's git directory, for one that has no counterpart.
func (i *Import) createRepository(r *incoming, sandbox string) (*repository, error) {
	name := strings.TrimPrefix(i.hostDir(r), i.project.common+"/")
	name = strings.TrimSuffix(strings.TrimPrefix(name, i.project.worktree+"/"), "/.git")
	name = escapePart(strings.ReplaceAll(strings.Trim(name, "/"), "/", "-"))
	// Two repositories may get the same name, and must not share refs.
	for i.created[name] {
		name += "-"
	}
	i.created[name] = true
	dir := filepath.Join(i.project.common, "sbxd", escapePart(sandbox), name+".git")
	format := "sha1"
	if r.SHA256 {
		format = "sha256"
	}
	if _, err := i.git.in(i.dir).run("init", "--quiet", "--bare", "--template=", "--object-format="+format, dir); err != nil {
		return nil, err
	}
	if len(r.Shallow) > 0 {
		err := writeFile(filepath.Join(dir, "shallow"), os.O_APPEND, 0o644, strings.NewReader(terminated(r.Shallow, "\n")))
		if err != nil {
			return nil, err
		}
	}
	created, err := openRepository(i.git.in(dir).with("GIT_DIR=" + dir))
	if err == nil {
		created.ours = true
	}
	return created, err
}

// setHead gives a repository that createRepository made a branch, since a clone takes none of the other refs.
func (r *incoming) setHead(sandbox string, refs []ImportedRef) error {
	for _, ref := range refs {
		if r.target.ours && ref.Name == namespace(sandbox)+"head" {
			_, err := r.target.run("update-ref", "HEAD", ref.ID)
			return err
		}
	}
	return nil
}

// checkedOut returns the branches that a working tree has checked out, or is rebasing.
func (r *repository) checkedOut() (map[string]bool, error) {
	out, err := r.run("worktree", "list", "--porcelain")
	branches := map[string]bool{}
	for line := range strings.SplitSeq(out, "\n") {
		if branch, ok := strings.CutPrefix(line, "branch "); ok {
			branches[branch] = true
		}
	}
	gitDirs := []string{r.common}
	linked, _ := os.ReadDir(filepath.Join(r.common, "worktrees")) // most repositories have none
	for _, entry := range linked {
		gitDirs = append(gitDirs, filepath.Join(r.common, "worktrees", entry.Name()))
	}
	for _, dir := range gitDirs {
		for _, file := range []string{"HEAD", "rebase-merge/head-name", "rebase-apply/head-name"} {
			text, _ := os.ReadFile(filepath.Join(dir, file)) // without the file, there is no rebase
			branches[strings.TrimPrefix(strings.TrimSpace(string(text)), "ref: ")] = true
		}
	}
	return branches, err
}

// storeLFS moves LFS objects from dir to where git-lfs looks for them.
func (r *repository) storeLFS(dir string, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	storage, err := r.run("config", "--default=lfs", "lfs.storage")
	if err != nil {
		return err
	}
	if !filepath.IsAbs(storage) {
		storage = filepath.Join(r.common, storage)
	}
	for _, id := range ids {
		err = errors.Join(err, moveFile(filepath.Join(dir, id), filepath.Join(storage, "objects", id[:2], id[2:4], id)))
	}
	return err
}

// moveFile moves a file, to another filesystem too, and returns once it is on disk.
func moveFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o777), source.Sync()); err != nil {
		return err
	}
	if os.Rename(from, to) == nil {
		return nil
	}
	pending, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithPermissions(0o644))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }() // it only removes a temporary file
	if _, err := pending.ReadFrom(source); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
