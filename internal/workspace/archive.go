package workspace

import (
	"archive/zip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// An archive has each changed file as it was at the start and as it is now, where it existed.
// One that was applied before is also there as it was then or, if it did not exist then, as an empty marker.
const archiveBefore, archiveAfter, archiveApplied, archiveAppliedAbsent = "before", "after", "applied", "applied-absent"

// sides are a file's entries in an archive, by their directory.
type sides map[string]*zip.File

func (w *Workspace) writeArchive(out io.Writer, l layers, changes []change) error {
	archive := zip.NewWriter(out)
	add := func(side, file string, mode fs.FileMode, write func(io.Writer) error) error {
		header := &zip.FileHeader{Name: side + "/" + file}
		header.SetMode(mode)
		entry, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		return write(entry)
	}
	var applied map[string]sides
	last, err := os.Open(filepath.Join(w.dir, appliedFile))
	if err == nil {
		defer last.Close()
		applied, err = readArchive(last)
	}
	if err != nil && !isAbsent(err) {
		return err
	}
	changed := map[string]bool{}
	for _, c := range changes {
		changed[c.path] = true
	}
	for file, then := range applied {
		version, err := unzip(then[archiveAfter])
		side := archiveApplied
		if version == nil {
			version, side = &content{}, archiveAppliedAbsent
		}
		if err := errors.Join(err, add(side, file, version.mode, func(to io.Writer) error { _, err := to.Write(version.data); return err })); err != nil {
			return err
		}
		if _, n := l.walk(directory{hasLower: true}, file); !changed[file] && n.isFile() { // the sandbox has put it back
			changes = append(changes, change{file, n, n})
		}
	}
	for _, c := range changes {
		for side, n := range map[string]*node{archiveBefore: c.before, archiveAfter: c.after} {
			if n == nil {
				continue
			}
			if err := add(side, c.path, n.Mode(), n.copyTo); err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

func readArchive(archive *os.File) (map[string]sides, error) {
	info, err := archive.Stat()
	if err != nil {
		return nil, err
	}
	r, err := zip.NewReader(archive, info.Size())
	if err != nil {
		return nil, err
	}
	all := map[string]sides{}
	for _, f := range r.File {
		side, file, _ := strings.Cut(f.Name, "/")
		if all[file] == nil {
			all[file] = sides{}
		}
		all[file][side] = f
	}
	return all, nil
}

func unzip(f *zip.File) (*content, error) {
	if f == nil {
		return nil, nil
	}
	r, err := f.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(r)
	return &content{f.Mode(), data}, err
}
