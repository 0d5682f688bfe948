package tools

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
	"sbxd/internal/sys/subpath"
)

var (
	// prefixParts are what programs need from beside their bin. A prefix's etc and var are not among them.
	prefixParts = []string{"lib", "lib64", "libexec", "include", "share", "boot", "pyvenv.cfg"}
	// generalPrefixParts take their place in a prefix such as ~/.local, where those hold the data of every application.
	generalPrefixParts = []string{"lib/python3*", "lib/libpython3*", "include/python3*", "lib/node_modules"}
)

// addProgram shares the program at path, with its installation and its interpreter. It reports whether that could be done.
func (f *finder) addProgram(path string) bool {
	r := f.follow(path)
	if !r.isProgram() || r.untrusted || f.home.isSecret(r.real) {
		return false
	}
	maps.Copy(f.links, r.links)
	if f.isSystem(r.real) {
		return true
	}
	if !f.visited[r.real] {
		f.visited[r.real] = true
		if m := f.managerOf(r.real); m == nil || !m.selfContained {
			f.addInterpreters(r.real)
		}
		if !f.addInstallation(filepath.Dir(r.real)) && !f.isShared(r.real) && isExecutable(r.real) {
			f.share(r.real)
		}
	}
	return f.isShared(r.real)
}

// isExecutable tells a program from a document that has the executable bit.
func isExecutable(path string) bool {
	start := readStart(path, 4)
	return bytes.HasPrefix(start, []byte("#!")) || bytes.Equal(start, []byte("\x7fELF"))
}

// launched matches a script's interpreter, and the program that a wrapper or a shim runs in its own place.
var launched = lazy.Regexp(`(?:\A#! *|\bexec'? +)(?:"((?:/|\$HOME/)[^"\n]+)"|'(/[^'\n]+)'|((?:/|~/|\$HOME/)\S+))`)

func (f *finder) addInterpreters(program string) {
	start := readStart(program, 2048)
	if !bytes.HasPrefix(start, []byte("#!")) {
		return
	}
	for _, match := range launched().FindAllSubmatch(start, -1) {
		path := string(bytes.Join(match[1:], nil))
		if !filepath.IsAbs(path) {
			_, rest, _ := strings.Cut(path, "/")
			path = filepath.Join(f.Home, rest)
		}
		f.addProgram(path)
	}
}

// addProgramDir shares a directory of PATH. One that is not named as a directory of programs may hold anything, so its
// programs are shared one by one, with their libraries.
func (f *finder) addProgramDir(dir string) {
	if f.addInstallation(dir) {
		return
	}
	if isBin(dir) {
		f.shareBin(dir)
	} else if slices.ContainsFunc(glob(dir, "*"), func(path string) bool { return f.follow(path).isProgram() }) {
		f.addParts(dir, dir, "lib", "lib64", "libexec")
	}
}

func isBin(dir string) bool {
	return slices.Contains([]string{"bin", "sbin", ".bin", "shims"}, filepath.Base(dir))
}

// addInstallation shares the installation that a directory of programs is part of, and reports whether dir came with it.
func (f *finder) addInstallation(dir string) bool {
	if m := f.managerOf(dir); m != nil {
		f.addManager(m)
		if m.selfContained {
			return f.isShared(dir)
		}
	}
	prefix := filepath.Dir(dir)
	whole := f.wholeInstallation(dir)
	switch {
	case whole != "" && (!f.isShared(dir) || f.has(whole, "conda-meta")):
		f.shareInstallation(whole)
	case f.isShared(dir):
		if _, own := f.shares[prefix]; !own && f.has(prefix, "pyvenv.cfg") && f.isShared(prefix) {
			f.shareInstallation(prefix) // one within another has credential files of its own
		}
	case !isBin(dir):
	case f.isPrivate(prefix):
		f.addParts(prefix, prefix, generalPrefixParts...)
	default:
		f.shareBin(dir)
		f.addParts(prefix, prefix, prefixParts...)
		f.addBaseInterpreter(prefix)
	}
	return f.isShared(dir)
}

// wholeInstallation returns the directory at or above dir that is an installation and nothing else, or "".
func (f *finder) wholeInstallation(dir string) (found string) {
	for ; !f.isPrivate(dir); dir = filepath.Dir(dir) {
		isGo := f.has(dir, "pkg/tool") && f.has(dir, "src/runtime")
		isJava := f.has(dir, "release") && f.has(dir, "bin/java")
		if isGo || isJava || f.has(dir, "conda-meta") {
			return dir
		}
		if filepath.Base(dir) == "node_modules" { // the outermost, where packages find each other
			found = dir
		}
	}
	return found
}

// shareInstallation shares a directory whole.
func (f *finder) shareInstallation(dir string, hide ...string) {
	if _, done := f.shares[dir]; done {
		return
	}
	// Each environment in envs is a share of its own, or one that was made later would show its credential files.
	hide = append([]string{"envs"}, hide...)
	isConda := f.has(dir, "conda-meta")
	if isConda { // These record the URL of each package, with the channel's token.
		hide = append(hide, "conda-meta", "pkgs", "conda-bld")
	}
	if !f.share(dir, hide...) {
		return
	}
	if isConda { // conda knows an environment by this file.
		f.files[dir+"/conda-meta/history"] = policy.Content{Target: dir + "/conda-meta/history", ReadOnly: true}
	}
	f.addBaseInterpreter(dir)
}

// shareBin leaves out the files that are no programs and that the user keeps from others. People keep whole clones in
// ~/bin, so it also leaves out the credential files at the top of each directory there.
func (f *finder) shareBin(dir string) {
	var hide []string
	for _, path := range glob(dir, "*") {
		mode := f.lstat(path).mode
		if mode.IsRegular() && (mode&0o144 == 0 || IsCredential(filepath.Base(path))) {
			hide = append(hide, filepath.Base(path))
		}
		if !mode.IsDir() {
			continue
		}
		for _, inner := range glob(path, "*") {
			if name := filepath.Base(inner); IsCredential(name) {
				hide = append(hide, filepath.Join(filepath.Base(path), name))
			}
		}
	}
	f.share(dir, hide...)
}

// share is the only way to a share, so that none is made without these checks.
func (f *finder) share(path string, hide ...string) bool {
	if f.isThere(path) || f.isPrivate(path) || subpath.Within(path, f.repository) || policy.CheckTarget(path) != nil {
		return false
	}
	f.shares[path] = hide
	return true
}

// addParts shares what matches the patterns in dir. A symlink among them counts only if it leads to something in bounds.
func (f *finder) addParts(dir, bounds string, patterns ...string) {
	for _, path := range glob(dir, patterns...) {
		r := f.follow(path)
		if r.real == "" || r.untrusted || !subpath.Within(r.real, bounds) || f.isPrivate(r.real) {
			continue
		}
		maps.Copy(f.links, r.links)
		switch {
		case f.isShared(r.real):
		case r.mode.IsDir():
			f.shareInstallation(r.real)
		case r.mode.IsRegular():
			f.addFile(r)
		}
	}
}

// addFile copies a small file, such as one that names the default version, so that the sandbox can change it.
func (f *finder) addFile(r route) {
	const small = 4096
	data := readStart(r.real, small)
	if r.isProgram() || len(data) == small {
		f.share(r.real)
	} else {
		f.files[r.real] = policy.Content{Target: r.real, Data: data}
	}
}
