package changes

import (
	"bytes"
	"slices"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/linediff"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/subpath"
)

const attributesFile = ".gitattributes"

// conversions tells which files `git apply` would convert on the host. A patch has the bytes of the working tree, and
// git takes them for the bytes that it stores.
type conversions struct {
	*overlay
	prefix  string
	changed map[string]*node  // the attribute files in the patch, as they will be
	stack   []attributesOfDir // from the top down to the last directory that was asked about
}

// attributesOfDir is what git may see in a directory before, while and after it applies a patch. It removes every changed
// file before it writes any.
type attributesOfDir struct {
	dir        string
	views      [3]*gitfiles.Attributes
	size       int64 // of the files that they came from
	unreadable bool
}

func newConversions(project *overlay, record *workspace.Workspace, changes []change) *conversions {
	c := &conversions{overlay: project, prefix: string(record.Prefix), changed: map[string]*node{}}
	for _, change := range changes {
		if nameOf(change.path) == attributesFile {
			c.changed[change.path] = change.after
		}
	}
	outer := record.OuterAttributes()
	c.stack = []attributesOfDir{c.push(attributesOfDir{views: [...]*gitfiles.Attributes{outer, outer, outer}}, "")}
	return c
}

func (c *conversions) push(a attributesOfDir, dir string) attributesOfDir {
	file := join(dir, attributesFile)
	onHost := c.onHost(file)
	versions := [...]*node{onHost, onHost, onHost}
	if after, ok := c.changed[file]; ok {
		versions[1], versions[2] = nil, after
	}
	a.dir = dir
	outer := a.views
	for i, version := range versions {
		if i > 0 && version == versions[i-1] && outer[i] == outer[i-1] {
			a.views[i] = a.views[i-1]
			continue
		}
		text, ok := version.text(maxRules - a.size)
		a.views[i] = outer[i].Push(join(c.prefix, dir), text)
		a.size, a.unreadable = a.size+int64(len(text)), a.unreadable || !ok
	}
	return a
}

func (c *conversions) in(dir string) attributesOfDir {
	for len(c.stack) > 1 && !within(c.stack[len(c.stack)-1].dir, dir) {
		c.stack = c.stack[:len(c.stack)-1]
	}
	top := c.stack[len(c.stack)-1]
	if top.dir != dir {
		top = c.push(c.in(subpath.Parent(dir)), dir)
		c.stack = append(c.stack, top)
	}
	return top
}

// contentKind is what decides whether git converts the line endings of a change.
type contentKind struct {
	binary bool // git takes both sides for binary
	hasCR  bool
}

func kindOf(sides ...blob) contentKind {
	kind := contentKind{binary: true}
	for _, b := range sides {
		if b.node != nil {
			kind.binary = kind.binary && linediff.IsBinary(b.text)
			kind.hasCR = kind.hasCR || b.size > maxText || bytes.IndexByte(b.text, '\r') >= 0
		}
	}
	return kind
}

func (c *conversions) converts(file string, content contentKind) bool {
	a := c.in(subpath.Parent(file))
	file = join(c.prefix, file)
	return a.unreadable || slices.ContainsFunc(slices.Compact(a.views[:]), func(view *gitfiles.Attributes) bool {
		if content.binary {
			return view.ConvertsBinary(file)
		}
		return view.Converts(file, content.hasCR)
	})
}
