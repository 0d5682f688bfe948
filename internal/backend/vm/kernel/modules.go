package kernel

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"golang.org/x/sys/unix"
)

// Modules is a kernel's modules directory, as depmod(8) has indexed it.
type Modules struct {
	dir     string
	files   map[string][]string // of each module: its own, and then those that it needs
	builtIn map[string]bool
	before  map[string][]string // soft dependencies
	aliases func() string
}

// errNoModule means that a kernel has no module of some name.
var errNoModule = errors.New("it has no module")

// ReadModules reads the index of a directory.
func ReadModules(dir string) (*Modules, error) {
	index := func(name string) string {
		text, _ := os.ReadFile(path.Join(dir, name)) // only modules.dep must be there
		return string(text)
	}
	m := &Modules{dir: dir, files: map[string][]string{}, builtIn: map[string]bool{}, before: map[string][]string{}}
	m.aliases = func() string { return index("modules.alias") }
	dependencies, err := os.ReadFile(path.Join(dir, "modules.dep"))
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(dependencies)) {
		if file, needs, ok := strings.Cut(line, ":"); ok {
			m.files[nameOf(file)] = append([]string{file}, strings.Fields(needs)...)
		}
	}
	for file := range strings.FieldsSeq(index("modules.builtin")) {
		m.builtIn[nameOf(file)] = true
	}
	for line := range strings.Lines(index("modules.softdep")) {
		line, _, _ = strings.Cut(line, "post:")
		if words := strings.Fields(line); len(words) > 3 && words[0] == "softdep" && words[2] == "pre:" {
			m.before[nameOf(words[1])] = append(m.before[nameOf(words[1])], words[3:]...)
		}
	}
	return m, nil
}

// nameOf returns the name of the module in a file.
func nameOf(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// Files returns the files to load for the modules or aliases, in order.
func (m *Modules) Files(names ...string) ([]string, error) {
	var files []string
	seen := map[string]bool{}
	var add func(name string) (found bool)
	add = func(name string) bool {
		modules := m.matching(name)
		for _, module := range modules {
			if seen[module] || len(m.files[module]) == 0 {
				continue
			}
			seen[module] = true
			for _, soft := range m.before[module] {
				add(soft)
			}
			for _, needed := range slices.Backward(m.files[module][1:]) {
				add(nameOf(needed))
			}
			files = append(files, m.files[module][0])
		}
		return modules != nil
	}
	for _, name := range names {
		if !add(name) {
			return nil, fmt.Errorf("%w %s", errNoModule, name)
		}
	}
	return files, nil
}

func (m *Modules) matching(name string) (modules []string) {
	plain := strings.ReplaceAll(name, "-", "_")
	if m.files[plain] != nil || m.builtIn[plain] {
		return []string{plain}
	}
	for line := range strings.Lines(m.aliases()) {
		pattern, module, _ := strings.Cut(strings.TrimPrefix(line, "alias "), " ")
		if name == "" || pattern == "" || pattern[0] != name[0] { // most are for hardware
			continue
		}
		if matches, _ := path.Match(strings.ReplaceAll(pattern, "-", "_"), plain); matches { // a bad pattern matches nothing
			modules = append(modules, nameOf(strings.TrimSpace(module)))
		}
	}
	return modules
}

// read returns a module's file, decompressed.
func (m *Modules) read(file string) ([]byte, error) {
	data, err := os.ReadFile(path.Join(m.dir, file))
	if err != nil {
		return nil, err
	}
	var plain io.Reader
	switch path.Ext(file) {
	case ".xz":
		plain, err = xz.NewReader(bytes.NewReader(data))
	case ".zst":
		plain, err = zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
	case ".gz":
		plain, err = gzip.NewReader(bytes.NewReader(data))
	default:
		return data, nil
	}
	if err == nil {
		data, err = io.ReadAll(plain)
	}
	if err != nil {
		return nil, fmt.Errorf("decompress %s: %w", file, err)
	}
	return data, nil
}

// Load loads modules into the running kernel. Of the modules behind one alias, only the last has to load: those
// before it may be for another processor.
func (m *Modules) Load(names ...string) error {
	files, err := m.Files(names...)
	for _, file := range files {
		if _, missing := os.Stat("/sys/module/" + nameOf(file) + "/initstate"); missing == nil {
			err = nil
		} else {
			err = m.insert(file)
		}
	}
	return err
}

func (m *Modules) insert(file string) error {
	f, err := os.Open(path.Join(m.dir, file))
	if err != nil {
		return err
	}
	defer f.Close()
	if path.Ext(file) == ".ko" {
		err = unix.FinitModule(int(f.Fd()), "", 0)
	} else if err = unix.FinitModule(int(f.Fd()), "", unix.MODULE_INIT_COMPRESSED_FILE); err != nil && !errors.Is(err, fs.ErrExist) {
		var data []byte // not every kernel can decompress
		if data, err = m.read(file); err == nil {
			err = unix.InitModule(data, "")
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("load the module %s: %w", nameOf(file), err)
	}
	return nil
}
