package policy

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/textfile"
)

// Loader adds up policy files, and keeps track of how far each can be trusted.
type Loader struct {
	File
	// Project is the real path of the project, or empty. Whoever wrote the project wrote the files in it.
	Project string
	// InProject lists the real paths of the files that were loaded from there.
	InProject []string

	wanted []wantedKey
}

// wantedKey is a credential from a file that is not the user's own.
type wantedKey struct {
	by, name   string
	credential Credential
}

// LoadPolicy adds the policy file at path.
func (l *Loader) LoadPolicy(path string) error {
	text, origin, err := l.read(path)
	if err != nil {
		return err
	}
	return l.add(origin, text)
}

// LoadList adds the allow file at path.
func (l *Loader) LoadList(path string) error {
	text, _, err := l.read(path)
	if err != nil {
		return err
	}
	file, err := ParseList(path, text)
	if err == nil {
		l.Merge(file)
	}
	return err
}

func (l *Loader) read(path string) ([]byte, Origin, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, Origin{}, fmt.Errorf("cannot read the policy: %w", err)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, Origin{}, err
	}
	origin := Origin{Name: path, Dir: filepath.Dir(absolute)}
	// A symlink in the project is the project's choice of file, wherever it leads.
	for p := absolute; p != "/"; p = filepath.Dir(p) {
		resolved, _ := filepath.EvalSymlinks(p) // a pipe has no real path
		if l.Project != "" && (resolved == l.Project || strings.HasPrefix(resolved, l.Project+"/")) {
			origin.NoSecrets, origin.Foreign = "a file inside the project", true
			if p == absolute {
				l.InProject = append(l.InProject, resolved)
			}
			break
		}
	}
	return text, origin, nil
}

func (l *Loader) add(origin Origin, text []byte) error {
	file, err := ParseFile(origin, text)
	if err != nil {
		return err
	}
	if origin.Foreign {
		for _, name := range sortedKeys(file.Credentials) {
			l.wanted = append(l.wanted, wantedKey{origin.Name, name, file.Credentials[name]})
		}
	}
	l.Merge(file)
	return nil
}

// CheckConsent fails if a file that is not the user's own wants a key that is not among those agreed to.
func (l *Loader) CheckConsent(agreed []string) (err error) {
	for _, w := range l.wanted {
		if slices.Contains(agreed, w.name) {
			continue
		}
		from := ""
		if len(w.credential.Env) > 0 && l.Secrets[w.name] == nil {
			from = " (if none is stored, your variable " + w.credential.Env[0] + ")"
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
