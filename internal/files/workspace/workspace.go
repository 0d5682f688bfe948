// Package workspace shares the caller's files with a sandbox, and stores what the sandbox writes to the project.
//
// A project is an overlay of three layers: what the sandbox wrote; a fixed copy of the files that git does not ignore;
// and hard links to the rest. Package snapshot makes the last two. The layers are all that package changes needs for
// a patch, so a Workspace can be read with nothing mounted, after a crash or a reboot too.
package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/snapshot"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/disk"
)

// A workspace's directory has recordFile, and an overlay's layers in projectLayers and perhaps gitLayers.
const (
	version       = 1
	recordFile    = "workspace.json"
	projectLayers = "project"
	gitLayers     = "git" // for a git directory outside the project
	baseLayer     = "base"
	linksLayer    = "links"
	upperLayer    = "upper"
	copyLayer     = "copy" // for a source that is copied whole
)

// Workspace is the record of a sandbox that outlives it, with its changes to the project.
type Workspace struct {
	V       int               `json:"v"`
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Caller  caller.Caller     `json:"caller"`
	Created time.Time         `json:"created"`
	Project api.Bytes         `json:"project,omitempty"`
	Mode    api.WorkspaceMode `json:"mode"`
	Keep    bool              `json:"keep,omitempty"`
	Exit    *int              `json:"exit,omitempty"`
	Command []api.Bytes       `json:"command,omitempty"`
	Ports   []api.Port        `json:"ports,omitempty"`

	Prefix    api.Bytes    `json:"prefix,omitempty"` // of the project, in its repository
	Ignores   []IgnoreFile `json:"ignores,omitempty"`
	Hide      []string     `json:"hide,omitempty"`
	Omit      []api.Bytes  `json:"omit,omitempty"`       // paths that are hidden, or have something else mounted on them
	LaterKeys []api.Bytes  `json:"later_keys,omitempty"` // key files that a later start has named, which no sync brings in
	Live      []api.Bytes  `json:"live,omitempty"`       // trees that the project's links lack, and that the sandbox sees on the host
	Policies  []api.Bytes  `json:"policies,omitempty"`
	Git       gitRecord    `json:"git"`

	Durable bool        `json:"durable,omitempty"` // fsync works in its overlays, and Publish syncs what lies below them
	Lasting bool        `json:"lasting,omitempty"` // it is that of `sbxd open`, or has been started again
	Cow     []cowRecord `json:"cow,omitempty"`
	System  *System     `json:"system,omitempty"` // an earlier release did not record it
	Root    *rootRecord `json:"root,omitempty"`
	Reuse   reuseRecord `json:"reuse,omitzero"`

	dir      string
	resumed  bool
	unsynced bool // some lower layer may not be on disk yet

	projectResult, gitResult layerResult
}

// IgnoreFile applies to the project from outside it. The first is the user's global one.
type IgnoreFile struct {
	Dir  api.Bytes `json:"dir,omitempty"`
	Text api.Bytes `json:"text"`
}

// gitRecord locates the git directories, within the layers that hold them.
type gitRecord struct {
	Layers string    `json:"layers"`
	Dir    api.Bytes `json:"dir"`
	Common api.Bytes `json:"common"`
	Packs  []string  `json:"packs,omitempty"` // that were there at the start
	SHA256 bool      `json:"sha256,omitempty"`

	Attributes     gitfiles.AttributeSources `json:"attributes,omitzero"`
	AttributeFiles []IgnoreFile              `json:"attribute_files,omitempty"` // above the project
}

// New starts the workspace that w describes in dir, from where Publish moves it to its place.
func New(dir string, w Workspace) *Workspace {
	w.V, w.Created, w.dir = version, time.Now().UTC().Truncate(time.Second), dir
	w.Git = gitRecord{Layers: projectLayers, Dir: ".git", Common: ".git"}
	return &w
}

// Open reads the workspace in dir.
func Open(dir string) (*Workspace, error) {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil {
		return nil, err
	}
	w := &Workspace{dir: dir}
	if err := json.Unmarshal(data, w); err != nil {
		return nil, fmt.Errorf("the record in %s is damaged; what the sandbox wrote is in %s/%s there", dir, projectLayers, upperLayer)
	}
	if w.V != version {
		return nil, fmt.Errorf("the workspace in %s is from a newer sbxd; upgrade this one", dir)
	}
	return w, nil
}

// Publish writes the record, and moves the workspace to dir. It comes before each start's command.
// Only a Durable workspace is synced: a plain start is too frequent for that.
func (w *Workspace) Publish(dir string) error {
	if w.resumed && w.unsynced {
		return w.Save()
	} else if w.resumed {
		return w.replaceRecord()
	}
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(w.dir, 0o700), os.WriteFile(filepath.Join(w.dir, recordFile), data, 0o600)); err != nil {
		return err
	}
	w.reserveLedger()
	if err := w.MoveTo(dir); err != nil || !w.Durable {
		return err
	}
	return w.syncAll()
}

// MoveTo renames the workspace's directory.
func (w *Workspace) MoveTo(dir string) error {
	if err := os.Rename(w.dir, dir); err != nil {
		return err
	}
	w.dir = dir
	return nil
}

// Dir returns the workspace's directory.
func (w *Workspace) Dir() string { return w.dir }

// Save replaces the record, and makes sure that all of the workspace is on disk.
func (w *Workspace) Save() error {
	if err := w.syncAll(); err != nil {
		return err
	}
	return w.replaceRecord()
}

// syncAll syncs the whole filesystem, which is quicker than an fsync of each file of a project.
func (w *Workspace) syncAll() error {
	dir, err := os.Open(w.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return os.NewSyscallError("write "+w.dir, unix.Syncfs(int(dir.Fd())))
}

func (w *Workspace) replaceRecord() error {
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(filepath.Join(w.dir, recordFile), data, 0o600, renameio.WithTempDir(w.dir)); err != nil {
		return err
	}
	dir, err := os.Open(w.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// Separate reports whether anything that the sandbox wrote is kept apart from the caller's files.
func (w *Workspace) Separate() bool { return w.Mode == api.CopyOnWrite || w.Git.Layers == gitLayers }

// ProjectLayers returns the directories with what the sandbox wrote to a cow project, and with the copy from the start.
func (w *Workspace) ProjectLayers() (upper, base string) { return w.layers(projectLayers) }

// ProjectLinks returns the directory with the files that the copy leaves out, but for those in Live. If there is no such
// directory, as in a workspace of the first release, the sandbox saw all of them in the project itself.
func (w *Workspace) ProjectLinks() string { return filepath.Join(w.dir, projectLayers, linksLayer) }

// GitLinks is ProjectLinks for a git directory outside the project.
func (w *Workspace) GitLinks() string { return filepath.Join(w.dir, gitLayers, linksLayer) }

// GitLayers is ProjectLayers for the git directory, if that is outside the project.
func (w *Workspace) GitLayers() (upper, base string, separate bool) {
	upper, base = w.layers(gitLayers)
	return upper, base, w.Git.Layers == gitLayers
}

func (w *Workspace) layers(name string) (upper, base string) {
	return filepath.Join(w.dir, name, upperLayer), filepath.Join(w.dir, name, baseLayer)
}

// Untouched reports whether the sandbox wrote nothing at all in the project, and made no repository elsewhere.
// In one that is kept, what it wrote to cow mounts counts too.
func (w *Workspace) Untouched() bool {
	if w.Keep && slices.ContainsFunc(w.CowMounts(), CowMount.changed) {
		return false
	}
	mayHoldRepository := func(layer RootLayer) bool { return disk.MayHold(layer.Upper, ".git") }
	return isEmpty(filepath.Join(w.dir, projectLayers, upperLayer)) && isEmpty(filepath.Join(w.dir, gitLayers, upperLayer)) &&
		!w.Synced().exists() && !slices.ContainsFunc(w.RootLayers(), mayHoldRepository)
}

// isEmpty reports whether a directory is empty or missing. It reads at most one name.
func isEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// Project describes how to mount the project.
type Project struct {
	Policies []string // policy files, by their real paths
	Hidden   []string // files to hide, likewise
	Covered  []string // paths that get other mounts
	Git      gitfiles.Environment
}

// Mount shares the project, and its git directory and objects if those are elsewhere.
func (w *Workspace) Mount(ctx context.Context, h Host, p Project) (Git, error) {
	project := string(w.Project)
	survey, err := h.Reader.Survey(ctx, p.Git, project)
	if err != nil {
		return Git{}, err
	}
	if !w.resumed {
		w.record(survey)
	} else if err := w.describeOlderLayers(survey.Common); err != nil {
		return Git{}, err
	}
	git := gitMounting{Host: h, Git: Git{Files: survey.GitFiles}, workspace: w, survey: survey, covered: p.Covered}
	if survey.Skipped {
		h.Notice("git's ignore and attribute files outside the project take more than 1 MiB, so one is not used; shorten them")
	}
	if project == "" {
		return git.Git, nil
	}
	if survey.Partial {
		top := filepath.Clean(strings.TrimSuffix(project, survey.Prefix))
		h.Notice("the project is only a part of its repository, so git finds none inside; for all of it, add --dir " +
			audit.ShellQuote(top) + " -w .")
	}
	for _, policy := range api.Convert[api.Bytes](below(project, p.Policies)) {
		if !slices.Contains(w.Policies, policy) {
			w.Policies = append(w.Policies, policy)
		}
	}
	if w.resumed {
		w.omitNewMounts(p.Covered)
		w.LaterKeys = slices.Compact(slices.Sorted(slices.Values(append(w.LaterKeys, api.Convert[api.Bytes](below(project, h.Secret, p.Hidden))...))))
	} else {
		w.Omit = api.Convert[api.Bytes](below(project, h.Own, h.Secret, p.Hidden, p.Covered))
	}
	err = w.mountIn(ctx, h, Share{
		Source: project, Target: project, Mode: w.Mode, Hide: w.Hide, ReadOnly: p.Policies, Omit: p.Hidden,
		kind: snapshot.Project, result: &w.projectResult,
	}, projectLayers)
	if err == nil {
		err = git.mountAll(ctx, p)
	}
	if err == nil && !w.resumed {
		w.Live = api.Convert[api.Bytes](w.projectResult.live)
		w.Reuse = reuseRecord{Boot: bootID(), Project: w.projectResult.cachedLayers, Git: w.gitResult.cachedLayers}
	}
	return git.Git, err
}

// record notes what the patch needs to know of the repository.
func (w *Workspace) record(s snapshot.Survey) {
	w.Prefix, w.Git.SHA256, w.Git.Packs = api.Bytes(s.Prefix), s.SHA256, s.Packs
	for _, file := range s.Ignores {
		w.Ignores = append(w.Ignores, IgnoreFile{api.Bytes(file.Dir), api.Bytes(file.Text)})
	}
	w.Git.Attributes = s.Attributes
	for _, file := range s.AttributeFiles {
		w.Git.AttributeFiles = append(w.Git.AttributeFiles, IgnoreFile{api.Bytes(file.Dir), api.Bytes(file.Text)})
	}
}

// Unsynced lists the files and trees that no sync writes, beside those that Hide matches.
func (w *Workspace) Unsynced() []api.Bytes { return slices.Concat(w.Omit, w.LaterKeys, w.Policies) }

// GlobalIgnore returns the text of the user's own ignore file, which applies in every repository.
func (w *Workspace) GlobalIgnore() string {
	if len(w.Ignores) == 0 {
		return ""
	}
	return string(w.Ignores[0].Text)
}

// OuterIgnore returns the ignore rules that apply to the project from outside it.
func (w *Workspace) OuterIgnore() *gitfiles.Ignore {
	ignore := gitfiles.NewIgnore(w.Git.Attributes.IgnoreCase)
	for _, file := range w.Ignores {
		ignore = ignore.Push(string(file.Dir), string(file.Text))
	}
	return ignore
}
