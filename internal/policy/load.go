package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sbxd/internal/sys/textfile"
)

// ProjectFileName is the name of a project's own policy.
const ProjectFileName = "sbxd.json"

// Loader adds up policy files, and keeps track of how far each can be trusted.
type Loader struct {
	File
	// Project is the real path of the project, or empty. Whoever wrote the project wrote the files in it.
	Project string
	// Repository is the real path of the repository that the project is part of, or else of the project.
	Repository string
	// Home is the caller's.
	Home string
	// Loaded lists the real paths of the files that were read.
	Loaded []string

	seen   map[string]bool // kits
	open   []string        // the kits that are being loaded, the outermost first
	wanted []wantedKey

	projectFile string  // the trusted one, if it was added
	inputs      *Inputs // set while that is being added
}

// wantedKey is a credential from a file that is not the user's own.
type wantedKey struct {
	by, name   string
	credential Credential
}

// LoadPolicy adds the policy file at path, unless that is the project's file and was added already.
func (l *Loader) LoadPolicy(path string) error {
	if l.projectFile != "" && RealPath(path) == l.projectFile {
		return nil
	}
	text, origin, err := l.read(path)
	if err != nil {
		return err
	}
	_, err = l.add(origin, text)
	return err
}

// LoadList adds the allow file at path.
func (l *Loader) LoadList(path string) error {
	text, _, err := l.read(path)
	if err != nil {
		return err
	}
	return l.addList(path, text)
}

func (l *Loader) read(path string) ([]byte, Origin, error) {
	readText := textfile.Read
	if l.inputs != nil {
		readText = l.inputs.readText
	}
	text, err := readText(path)
	if err != nil {
		return nil, Origin{}, fmt.Errorf("cannot read the policy: %w", err)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, Origin{}, err
	}
	origin := Origin{Name: path, Dir: filepath.Dir(absolute), Home: l.Home, inputs: l.inputs}
	if resolved, err := filepath.EvalSymlinks(absolute); err == nil {
		l.Loaded = append(l.Loaded, resolved)
	}
	// A symlink in the project is the project's choice of file, wherever it leads.
	isProjectFile := filepath.Base(absolute) == ProjectFileName && leadsThrough(l.Repository, absolute)
	if isProjectFile || leadsThrough(l.Project, absolute) {
		origin.confine("a file inside the project", absolute)
	}
	return text, origin, nil
}

// RealPath returns the absolute path of a file with no symlink in it, or "" if it has none.
func RealPath(path string) string {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return ""
	}
	resolved, _ := filepath.EvalSymlinks(absolute)
	return resolved
}

// confine marks the file at path as one that the user did not write.
func (o *Origin) confine(kind, path string) {
	o.NoSecrets, o.Foreign, o.Files, o.Scope = kind, true, folder(o.Dir), path
}

// folder is a directory that no symlink leads out of.
type folder string

func (dir folder) Open(name string) (fs.File, error) {
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// add returns what the file itself says. Its kits come before it, so that it has the last word.
func (l *Loader) add(origin Origin, text []byte) (*File, error) {
	file, err := ParseFile(origin, text)
	if err == nil && origin.inputs != nil {
		err = origin.inputs.addNamed(file, origin)
	}
	if err != nil {
		return nil, err
	}
	for _, kit := range file.kits {
		if _, err := l.loadKit(kit.name, origin); err != nil {
			return nil, kit.place.Wrap(err)
		}
	}
	if origin.Foreign {
		for _, name := range sortedKeys(file.Credentials) {
			l.wanted = append(l.wanted, wantedKey{origin.Name, name, file.Credentials[name]})
		}
	}
	if l.Merge(file); len(l.Allow)+len(l.Deny) > MaxRules {
		return nil, errTooManyRules
	}
	return file, nil
}

// CheckConsent fails if a file that is not the user's own wants a key that is not among those agreed to.
func (l *Loader) CheckConsent(agreed []string) (err error) {
	for _, w := range l.wanted {
		if slices.Contains(agreed, w.name) {
			continue
		}
		from := ""
		if w.credential.Signs() && l.Secrets[w.name] == nil {
			from = " (if none is stored, your AWS keys)"
		} else if len(w.credential.Env) > 0 && l.Secrets[w.name] == nil {
			from = " (if none is stored, your key or variable " + w.credential.Env[0] + ")"
		}
		if slices.ContainsFunc(w.credential.Inject, func(i Injection) bool { return i.SigV4 != nil && i.SigV4.AllowNewKeys }) {
			from += ", also on calls that give the sandbox new real keys,"
		}
		err = errors.Join(err, fmt.Errorf("%s wants to send your key %s%s to %s; to agree, add --use-secret %[2]s",
			w.by, w.name, from, strings.Join(w.credential.Hosts(), ", ")))
	}
	for _, name := range agreed {
		if _, ok := l.Credentials[name]; !ok && CheckSecretName(name) == nil {
			err = errors.Join(err, fmt.Errorf("--use-secret %s: no policy or kit has a credential of that name; "+
				"to send a key somewhere, use --secret %[1]s@HOST", name))
		}
	}
	return err
}
