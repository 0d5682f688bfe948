package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/textfile"
)

// Input is a file of the host on which the meaning of a project's file depends.
type Input struct {
	Path string // as it was named, made absolute
	// Digest covers where the path leads and, unless only that matters, the bytes that were loaded.
	Digest string
	// Copy is set for a file that another process reads later. That process is given a copy of these bytes, at
	// CopyPath, because the original may have changed by then.
	Copy []byte
	// Build is set for a Dockerfile, in the place of Copy. It has that file and its context, by relative paths.
	Build []Content
}

// CopyPath returns where the input's copy belongs, in a directory of copies.
func (i Input) CopyPath(copies string) string {
	return filepath.Join(copies, i.Digest, filepath.Base(i.Path))
}

// TextInput returns the input for a policy file at its real path.
func TextInput(path string, text []byte) Input { return Input{Path: path, Digest: digest(path, text)} }

func digest(realPath string, content []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(slices.Concat([]byte(realPath), []byte{0}, content)))
}

// CopiedFile is a file or directory of the host that "files" copies into a sandbox.
type CopiedFile struct{ RealPath, Target string }

// Inputs is what was read for a project's file.
type Inputs struct {
	All    []Input
	Copied []CopiedFile

	project, repository, copies string
}

// LoadProject adds a project's file as the user's own, and agrees to the keys that it and its kits want. The caller
// must drop the Loader unless the user has trusted every input. After an error, those read so far are returned.
//
// Key commands and builds are pointed at the directory of copies, unless that is empty.
func (l *Loader) LoadProject(path string, text []byte, copies string) (*Inputs, error) {
	inputs := &Inputs{All: []Input{TextInput(path, text)}, project: filepath.Dir(path), copies: copies}
	inputs.repository = cmp.Or(l.Repository, inputs.project)
	wanted := l.wanted
	l.inputs, l.projectFile, l.Loaded = inputs, path, append(l.Loaded, path)
	_, err := l.add(Origin{Name: path, Dir: inputs.project, Home: l.Home, Scope: path, inputs: inputs}, text)
	l.inputs, l.wanted = nil, wanted
	return inputs, err
}

// openRegular does not wait for a pipe, and reads no device, which a symlink in a project may lead to.
func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
}

// readText reads a kit.
func (in *Inputs) readText(path string) ([]byte, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := textfile.Decode(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	in.add(path, text)
	return text, nil
}

// add records an input, and returns its real path, which is empty if nothing is there.
func (in *Inputs) add(path string, content []byte) string {
	realPath, _ := filepath.EvalSymlinks(path)
	in.All = append(in.All, Input{Path: path, Digest: digest(realPath, content)})
	return realPath
}

func digestOfContents(contents []Content) []byte {
	sum := sha256.New()
	for _, c := range contents {
		fmt.Fprintf(sum, "%q %t %x\n", c.Target, c.Executable, sha256.Sum256(c.Data))
	}
	return sum.Sum(nil)
}

// addCopied records an entry of "files". A symlink that leads out of a directory is listed on its own.
func (in *Inputs) addCopied(source, target string, contents []Content) {
	top := in.add(source, digestOfContents(contents))
	in.Copied = append(in.Copied, CopiedFile{top, target})
	for _, c := range contents {
		below, _ := filepath.Rel(target, c.Target) // it was made by joining the two
		realPath, _ := filepath.EvalSymlinks(filepath.Join(top, below))
		if !subpath.Within(realPath, top) {
			in.Copied = append(in.Copied, CopiedFile{realPath, c.Target})
		}
	}
}

// addNamed records the files that a file names, and that are not read while it is parsed.
func (in *Inputs) addNamed(file *File, origin Origin) error {
	var errs []error
	for i := range file.Run.Mounts {
		errs = append(errs, in.addMount(&file.Run.Mounts[i]))
	}
	if image := file.Run.Image; image != nil {
		errs = append(errs, in.addImage(image))
	}
	for _, name := range sortedKeys(file.Secrets) {
		for _, part := range file.Secrets[name].Parts() {
			errs = append(errs, in.addSecret(part, origin))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%s: %w", origin.Name, err)
	}
	return nil
}

// addPlace records only where a path leads, and returns that.
func (in *Inputs) addPlace(path string) (string, error) {
	realPath := in.add(path, nil)
	if realPath == "" {
		return "", fmt.Errorf("cannot find %s; create it, or take it out of the file", path)
	}
	return realPath, nil
}

func (in *Inputs) addMount(m *Mount) (err error) {
	if m.Target == "" {
		m.Target = m.Source
	} else if !filepath.IsAbs(m.Target) && !strings.HasPrefix(m.Target, "~") {
		m.Target = filepath.Join(in.project, m.Target)
	}
	m.Source, err = in.addPlace(m.Source)
	return err
}

func (in *Inputs) addImage(image *Image) (err error) {
	if transport, path, onHost := splitImage(image.Ref); onHost {
		path, err = in.addPlace(path)
		image.Ref = transport + path
	}
	if image.Dockerfile == "" {
		return err
	}
	return in.addBuild(image)
}

func (in *Inputs) addSecret(s *Secret, origin Origin) (err error) {
	keyFile := s.File
	if s.GitHubApp != nil {
		keyFile = s.GitHubApp.KeyFile
	}
	// A key may be rotated, so its file has no digest. In the project, a patch could make it a link to another key.
	if keyFile != "" && leadsThrough(in.repository, origin.hostPath(keyFile)) {
		return fmt.Errorf("the key's file %s is in the project, where a patch could replace it; move it outside", keyFile)
	}
	for i, word := range s.Command {
		path := origin.hostPath(word)
		switch {
		case i == 0 && !strings.Contains(word, "/"): // it is on the user's PATH
		case leadsThrough(in.repository, path) && (i == 0 || isPathArgument(word, path)):
			s.Command[i], err = in.addCopy(path)
		case i == 0:
			err = in.addProgram(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isPathArgument reports whether an argument of a command names the file at path, and is not just a word.
func isPathArgument(word, path string) bool {
	if filepath.IsAbs(word) || strings.HasPrefix(word, "~/") || strings.HasPrefix(word, "./") {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && strings.ContainsAny(word, "/.")
}

func readCopy(path string) ([]byte, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, textfile.MaxSize+1))
	if len(content) > textfile.MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB; move it outside the project", path, textfile.MaxSize>>20)
	}
	return content, err
}

// addCopy records a file that another process reads later, and returns the path to give to it.
func (in *Inputs) addCopy(path string) (string, error) {
	content, err := readCopy(path)
	if err != nil {
		return "", err
	}
	realPath := in.add(path, content)
	input := &in.All[len(in.All)-1]
	input.Copy = content
	if in.copies == "" {
		return realPath, nil
	}
	return input.CopyPath(in.copies), nil
}

// addProgram records a program outside the project. It runs in place, where no sandbox may write.
func (in *Inputs) addProgram(path string) error {
	f, err := openRegular(path)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	in.add(path, sum.Sum(nil))
	return err
}

// leadsThrough reports whether an absolute path, or a directory above it, is really in the project.
func leadsThrough(project, path string) bool {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) { // a relative $HOME never leads up to /
		resolved, _ := filepath.EvalSymlinks(path) // a pipe has no real path
		if project != "" && subpath.Within(resolved, project) {
			return true
		}
	}
	return false
}
