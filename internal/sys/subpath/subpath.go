// Package subpath works on the text of paths, without following symlinks.
package subpath

import (
	"path/filepath"
	"strings"
)

// Within reports whether path is dir, or lies below it. Nothing is within an empty dir.
func Within(path, dir string) bool {
	if dir == "" {
		return false
	}
	dir = filepath.Clean(dir)
	rest, ok := strings.CutPrefix(filepath.Clean(path), dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// Overlap reports whether either path is within the other.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// Parent returns the directory of a clean relative path, or "" at the top.
func Parent(file string) string { return file[:max(strings.LastIndexByte(file, '/'), 0)] }
