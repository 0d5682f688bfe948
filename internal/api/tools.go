package api

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"sbxd/internal/policy"
)

// mostTools bounds the shares of [Tools], and likewise its links and its files.
const mostTools = 1024

// Tools is what makes the caller's PATH work in a sandbox. Everything has the same path inside as on the host.
type Tools struct {
	Path   []Bytes          `json:"path,omitempty" since:"3"` // the directories of PATH
	Env    []Bytes          `json:"env,omitempty" since:"3"`  // KEY=VALUE
	Shares []ToolShare      `json:"shares,omitempty" since:"3"`
	Links  []ToolLink       `json:"links,omitempty" since:"3"`
	Files  []policy.Content `json:"files,omitempty" since:"3"`
}

// ToolShare is a file, which is read-only, or a directory, in which the sandbox's changes stay the sandbox's.
type ToolShare struct {
	Path Bytes   `json:"path" since:"3"`           // a real path
	Hide []Bytes `json:"hide,omitempty" since:"3"` // relative paths, beside the usual credential files
}

// ToolLink is a symlink on the way to a tool.
type ToolLink struct {
	Path   Bytes `json:"path" since:"3"`
	Target Bytes `json:"target" since:"3"`
}

func (t *Tools) check() error {
	if t == nil {
		return nil
	}
	if max(len(t.Shares), len(t.Links), len(t.Files)) > mostTools {
		return fmt.Errorf("--tools found more than %d installations, links or files; shorten your PATH", mostTools)
	}
	var errs []error
	for _, share := range t.Shares {
		errs = append(errs, checkToolPath(share.Path))
		outside := func(path Bytes) bool { return !filepath.IsLocal(string(path)) }
		if len(share.Hide) > mostTools || slices.ContainsFunc(share.Hide, outside) {
			errs = append(errs, errors.New("a tool's share hides a few paths, which are relative to it"))
		}
	}
	for _, link := range t.Links {
		errs = append(errs, checkToolPath(link.Path))
	}
	for _, file := range t.Files {
		errs = append(errs, policy.CheckTarget(file.Target))
	}
	return cmp.Or(errs...)
}

func checkToolPath(path Bytes) error {
	if !filepath.IsAbs(string(path)) || filepath.Clean(string(path)) != string(path) {
		return fmt.Errorf("a tool has a clean, absolute path, not %.200q", path)
	}
	return policy.CheckTarget(string(path))
}
