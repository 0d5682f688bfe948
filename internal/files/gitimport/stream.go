// Package gitimport brings a sandbox's work into the user's repository, as a branch and other refs.
//
// The changes worker writes a stream (stream.go), and [Import.Receive] stores it in a temporary directory (receive.go).
// [Import.Finish] then runs the user's own git (git.go). It puts the objects in a quarantine (objects.go), commits the
// uncommitted work (commit.go), moves the objects that pass git's checks into the repository, and sets the refs (refs.go).
//
// Nothing in the stream is trusted. git never runs in a repository that the workload wrote, and never sees its
// configuration or its hooks.
package gitimport

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"io"

	"sbxd/internal/api"
)

// The names in the stream, which is a tar file. An entry belongs to the last repository or working tree before it.
// Packs and lists are cut into entries of the same name, since their size is not known in advance.
const (
	repositoryEntry = "repository" // a Repository, in JSON
	worktreeEntry   = "worktree"   // a Worktree, in JSON
	reportEntry     = "report"     // a Report, in JSON, which ends the stream

	PackEntry    = "pack"    // and "/" and a number
	LFSEntry     = "lfs"     // and "/" and the object's digest
	IndexEntry   = "index"   // the index, as `git update-index -z --index-info` reads it
	RemovedEntry = "removed" // the paths in the index that have no file, each followed by NUL
	FileEntry    = "file"    // and "/" and the path of a file that differs from the index
)

// Repository describes one repository of the sandbox. The project's comes first.
type Repository struct {
	Dir     api.Bytes `json:"dir"`               // its common git directory, as an absolute path
	Existed bool      `json:"existed,omitempty"` // when the sandbox started
	SHA256  bool      `json:"sha256,omitempty"`
	Refs    []Ref     `json:"refs,omitempty"`    // those that are new or have moved
	Stashes []string  `json:"stashes,omitempty"` // the new ones
	Logged  []string  `json:"logged,omitempty"`  // other commits that its reflogs name, which may be gone
	Shallow []string  `json:"shallow,omitempty"`
}

// Ref is a ref and the object that it names.
type Ref struct {
	Name api.Bytes `json:"name"`
	ID   string    `json:"id"`
}

// Worktree describes a HEAD, and the index and files that go with it, if they follow.
type Worktree struct {
	Path   api.Bytes `json:"path"`             // absolute
	Main   bool      `json:"main,omitempty"`   // it is the project, or the main working tree of another repository
	Head   string    `json:"head,omitempty"`   // empty if it is unborn
	Branch api.Bytes `json:"branch,omitempty"` // the ref that HEAD names
	Moved  bool      `json:"moved,omitempty"`  // HEAD is not where it was at the start
	Files  bool      `json:"files,omitempty"`  // its index and files follow
}

// Report ends the stream.
type Report struct {
	SandboxID string   `json:"sandbox_id"`
	Problems  []string `json:"problems,omitempty"` // what the stream lacks, and why
}

// Writer writes a stream. After a failure it writes nothing more, and Close returns the error.
type Writer struct {
	tar *tar.Writer
	err error
}

// NewWriter starts a stream.
func NewWriter(out io.Writer) *Writer { return &Writer{tar: tar.NewWriter(out)} }

// Repository starts a repository.
func (w *Writer) Repository(r Repository) { writeJSON(w, repositoryEntry, r) }

// Worktree starts a working tree.
func (w *Writer) Worktree(t Worktree) { writeJSON(w, worktreeEntry, t) }

// Close ends the stream.
func (w *Writer) Close(r Report) error {
	writeJSON(w, reportEntry, r)
	if w.err != nil {
		return w.err
	}
	return w.tar.Close()
}

func writeJSON[T Repository | Worktree | Report](w *Writer, name string, value T) {
	data, _ := json.Marshal(value) // none of the types can fail
	_, _ = pieces{w, name}.Write(data)
}

// File writes a regular file, whose size bytes come from fill.
func (w *Writer) File(name string, executable bool, size int64, fill func(io.Writer) error) {
	header := &tar.Header{Name: name, Mode: 0o644, Size: size, Format: tar.FormatGNU}
	if executable {
		header.Mode = 0o755
	}
	if w.err == nil {
		w.err = w.tar.WriteHeader(header)
	}
	if w.err == nil {
		w.err = fill(w.tar)
	}
}

// Symlink writes a symbolic link.
func (w *Writer) Symlink(name, target string) {
	if w.err == nil {
		w.err = w.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Format: tar.FormatGNU})
	}
}

// Pieces writes a pack or a list of any length, which comes from fill.
func (w *Writer) Pieces(name string, fill func(io.Writer) error) {
	if w.err != nil {
		return
	}
	out := bufio.NewWriterSize(pieces{w, name}, 256<<10)
	w.err = fill(out)
	if w.err == nil {
		w.err = out.Flush()
	}
}

// pieces makes an entry of each write.
type pieces struct {
	stream *Writer
	name   string
}

func (p pieces) Write(data []byte) (int, error) {
	p.stream.File(p.name, false, int64(len(data)), func(out io.Writer) error {
		_, err := out.Write(data)
		return err
	})
	return len(data), p.stream.err
}
