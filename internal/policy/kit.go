package policy

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/policy/jsonc"
)

//go:embed kits/*
var builtIn embed.FS

const (
	kitFile  = "kit.json" // in a kit that is a folder
	maxDepth = 16
)

// kitRef is an entry of "kits".
type kitRef struct {
	name  string
	place jsonc.Value
}

func (f *File) decodeKit(v jsonc.Value) error {
	name, err := v.Text()
	f.kits = append(f.kits, kitRef{name, v})
	return err
}

// BuiltInKits lists their names. Those that start with _ are parts of others, and are left out.
func BuiltInKits() (names []string) {
	files, _ := fs.Glob(builtIn, "kits/[^_]*.json") // the pattern is valid
	for _, file := range files {
		names = append(names, strings.TrimSuffix(filepath.Base(file), ".json"))
	}
	return names
}

// LoadKit adds a built-in kit, or the kit in a file or folder. It returns what the kit itself says, or nil if it was added before.
func (l *Loader) LoadKit(name string) (*File, error) { return l.loadKit(name, Origin{}) }

func (l *Loader) loadKit(name string, by Origin) (*File, error) {
	text, origin, id, err := l.readKit(name, by)
	if err != nil {
		return nil, err
	}
	l.noteInclusion(id)
	switch {
	case slices.Contains(l.open, id):
		return nil, fmt.Errorf("the kit %s includes itself", name)
	case len(l.open) == maxDepth:
		return nil, fmt.Errorf("kits are nested more than %d deep", maxDepth)
	case l.seen[id]:
		return nil, nil
	case l.seen == nil:
		l.seen = map[string]bool{}
	}
	l.seen[id], l.open = true, append(l.open, id)
	defer func() { l.open = l.open[:len(l.open)-1] }()
	own, err := l.add(origin, text)
	if err == nil {
		l.noteParts(id, origin, own)
	}
	return own, err
}

func (l *Loader) readKit(name string, by Origin) (text []byte, origin Origin, id string, err error) {
	if text, err := builtIn.ReadFile("kits/" + name + ".json"); err == nil && !strings.Contains(name, "/") {
		// It is trusted no further than whoever chose it: they could send its key or its login anywhere that they allow.
		origin = Origin{Name: "the kit " + strings.TrimPrefix(name, "_"), NoSecrets: "a kit", BuiltIn: true}
		if by.Foreign {
			origin.Foreign, origin.Scope = true, by.Scope
		}
		origin.Files, err = fs.Sub(builtIn, "kits")
		return text, origin, name, err
	}
	if !strings.ContainsAny(name, "/.") {
		hint := "`sbxd kit ls` lists them"
		if guess, ok := jsonc.Guess(name, BuiltInKits()); ok {
			hint = "did you mean " + guess + "? " + hint
		}
		if _, err := os.Stat(filepath.Join(by.Dir, name)); err == nil {
			hint = "for the one on disk, write ./" + name
		}
		return nil, origin, "", fmt.Errorf("no kit called %.60q is built in; %s", name, hint)
	}
	path := name
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		path = filepath.Join(l.Home, rest)
	} else if !filepath.IsAbs(name) {
		path = filepath.Join(by.Dir, name)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, kitFile)
	}
	if id, err = filepath.Abs(path); err == nil {
		id, err = filepath.EvalSymlinks(id)
	}
	if err != nil {
		if _, err := os.Stat(filepath.Join(filepath.Dir(path), "spec.yaml")); err == nil && filepath.Base(path) == kitFile {
			return nil, origin, "", fmt.Errorf("%s has a Docker kit's spec.yaml and no %s; `sbxd policy import` converts its rules", name, kitFile)
		}
		return nil, origin, "", fmt.Errorf("cannot read the kit %s, which is a file or a folder with %s: %w", name, kitFile, err)
	}
	if dir, _ := filepath.EvalSymlinks(by.Dir); by.Foreign && !strings.HasPrefix(id, strings.TrimSuffix(dir, "/")+"/") {
		return nil, origin, "", fmt.Errorf("%s can use only kits in its own folder, not %s; copy it there, or add it with --kit", by.NoSecrets, name)
	}
	text, origin, err = l.read(path)
	origin.confine("a kit", id)
	return text, origin, id, err
}
