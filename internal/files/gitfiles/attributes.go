package gitfiles

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/sys/lazy"
)

// AttributeSources is what decides a path's attributes, apart from the .gitattributes files of the working tree.
type AttributeSources struct {
	Global     string `json:"global,omitempty"`   // the system's file, and then the one that core.attributesFile names
	Info       string `json:"info,omitempty"`     // info/attributes, which overrides all others
	AutoCRLF   string `json:"autocrlf,omitempty"` // "true", "input" or ""
	CRLF       bool   `json:"crlf,omitempty"`     // core.eol is crlf
	IgnoreCase bool   `json:"ignore_case,omitempty"`

	// Under these settings, `git apply` may write something else than a patch says, whatever the attributes.
	StrictWhitespace bool `json:"strict_whitespace,omitempty"` // apply.whitespace fixes or refuses lines
	NoFileMode       bool `json:"no_file_mode,omitempty"`
	NoSymlinks       bool `json:"no_symlinks,omitempty"`
}

// Attributes is a stack of attribute files, as gitattributes(5) describes them. Nil gives no path any attribute.
// go-git's reader has no quoted patterns, and does not match as git does.
type Attributes struct {
	outer   *Attributes
	file    attributeFile
	info    *attributeFile
	sources *AttributeSources
}

type attributeFile struct {
	dir    string // empty, or ending in a slash
	rules  []attributeRule
	macros map[string][]attribute
}

type attributeRule struct {
	pattern    pattern
	attributes []attribute
}

type attribute struct{ name, value string }

// The values of attributes that have no text. No text has a space.
const (
	set         = " set"
	unset       = " unset"
	unspecified = ""
)

// NewAttributes returns the stack for a working tree, before any of its own files is pushed.
func NewAttributes(s AttributeSources) *Attributes {
	const builtIn = "[attr]binary -diff -merge -text\n"
	info := parseAttributes("", s.Info, s.IgnoreCase)
	return &Attributes{file: parseAttributes("", builtIn+withoutBOM(s.Global), s.IgnoreCase), info: &info, sources: &s}
}

// Push returns the stack with the text of the .gitattributes file in dir on top. Paths are from the repository's top.
func (a *Attributes) Push(dir, text string) *Attributes {
	if text == "" {
		return a
	}
	if a == nil {
		a = NewAttributes(AttributeSources{})
	}
	return &Attributes{a, parseAttributes(dir, text, a.sources.IgnoreCase), a.info, a.sources}
}

var attributeName = lazy.Regexp(`^[\w.][\w.-]*$`)

func parseAttributes(dir, text string, ignoreCase bool) attributeFile {
	const longestLine = 2047 // git skips longer ones
	file := attributeFile{dir: strings.TrimPrefix(dir+"/", "/"), macros: map[string][]attribute{}}
	for line := range strings.Lines(withoutBOM(text)) {
		line = strings.TrimRight(line, "\r\n")
		if len(line) > longestLine {
			continue
		}
		glob, rest := cutAttributePattern(line)
		attributes, valid := parseAttributeList(rest)
		if !valid {
			continue
		}
		if macro, ok := strings.CutPrefix(glob, "[attr]"); ok && macro != "" {
			if dir == "" { // Only a file at the top may define one.
				file.macros[macro] = attributes
			}
			continue
		}
		p, ok := compilePattern(glob, ignoreCase)
		if ok && !p.negated && !p.dirOnly { // git forbids the first, and the second matches no file.
			file.rules = append(file.rules, attributeRule{p, attributes})
		}
	}
	return file
}

const blanks = " \t\r\n"

// cutAttributePattern returns an empty pattern for a comment.
func cutAttributePattern(line string) (glob, rest string) {
	line = strings.TrimLeft(line, blanks)
	if strings.HasPrefix(line, "#") {
		return "", ""
	}
	if glob, rest, ok := cutQuoted(line); ok {
		return glob, rest
	}
	if end := strings.IndexAny(line, blanks); end >= 0 {
		return line[:end], line[end:]
	}
	return line, ""
}

// cutQuoted takes a string that is quoted as in C off the start of text.
func cutQuoted(text string) (unquoted, rest string, ok bool) {
	rest, ok = strings.CutPrefix(text, `"`)
	var out []byte
	for ok && rest != "" {
		switch {
		case rest[0] == '"':
			return string(out), rest[1:], true
		case rest[0] != '\\':
			out, rest = append(out, rest[0]), rest[1:]
		case len(rest) > 1 && strings.Contains(`abfnrtv\"0123`, rest[1:2]):
			b, _, after, err := strconv.UnquoteChar(rest, '"')
			out, rest, ok = append(out, byte(b)), after, err == nil
		default:
			ok = false
		}
	}
	return "", "", false
}

func parseAttributeList(text string) (list []attribute, valid bool) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(blanks, r) }) {
		name, value, hasValue := strings.Cut(field, "=")
		switch {
		case field[0] == '-':
			name, value = name[1:], unset
		case field[0] == '!':
			name, value = name[1:], unspecified
		case !hasValue:
			value = set
		}
		if !attributeName().MatchString(name) {
			return nil, false
		}
		list = append(list, attribute{name, value})
	}
	return list, true
}

// files returns the stack's files, starting with the one that overrides the others.
func (a *Attributes) files() []*attributeFile {
	if a == nil {
		return nil
	}
	files := []*attributeFile{a.info}
	for ; a != nil; a = a.outer {
		files = append(files, &a.file)
	}
	return files
}

// of returns the attributes of a file.
func (a *Attributes) of(file string) map[string]string {
	files, values := a.files(), map[string]string{}
	var pending []attribute // The last one counts, and the first value that an attribute gets stays.
	for _, f := range files {
		for _, rule := range slices.Backward(f.rules) {
			subject := path.Base(file)
			if rule.pattern.anchored {
				subject = strings.TrimPrefix(file, f.dir)
			}
			if rule.pattern.matches(subject) {
				pending = append(pending, rule.attributes...)
			}
			for len(pending) > 0 {
				next := pending[len(pending)-1]
				pending = pending[:len(pending)-1]
				if _, decided := values[next.name]; decided {
					continue
				}
				values[next.name] = next.value
				if next.value == set {
					pending = append(pending, macro(files, next.name)...)
				}
			}
		}
	}
	return values
}

func macro(files []*attributeFile, name string) []attribute {
	for _, f := range files {
		if attributes, ok := f.macros[name]; ok {
			return attributes
		}
	}
	return nil
}

// Converts reports whether what git stores for a file may differ from the bytes in the working tree: through a filter,
// ident, working-tree-encoding, or its line endings. Where git checks a file out with LF, the line endings matter only
// if the file has a carriage return. A caller that does not know passes true for hasCR.
func (a *Attributes) Converts(file string, hasCR bool) bool { return a.converts(file, hasCR, false) }

// ConvertsBinary is Converts for content with a NUL, whose line endings git changes only if it is declared to be text.
func (a *Attributes) ConvertsBinary(file string) bool { return a.converts(file, true, true) }

func (a *Attributes) converts(file string, hasCR, binary bool) bool {
	if a == nil {
		return false
	}
	values := a.of(file)
	encoding := strings.ToLower(values["working-tree-encoding"])
	if hasText(values["filter"]) || values["ident"] == set || hasText(encoding) && encoding != "utf-8" && encoding != "utf8" {
		return true
	}
	known := []string{set, unset, "auto", "input"}
	text, eol := values["text"], values["eol"]
	if !slices.Contains(known, text) {
		text = values["crlf"] // its old name
	}
	switch {
	case text == unset, binary && (text == "auto" || !slices.Contains(known, text) && !hasText(eol)):
		return false
	case eol == "crlf":
		return true
	case eol == "lf" || text == "input":
		return hasCR
	case a.sources.AutoCRLF != "":
		return hasCR || a.sources.AutoCRLF == "true"
	}
	return slices.Contains(known, text) && (hasCR || a.sources.CRLF)
}

func hasText(value string) bool { return value != set && value != unset && value != unspecified }

// Filters returns the names of the filters that any of the stack's files gives to some path.
func (a *Attributes) Filters() []string {
	names := map[string]bool{}
	for _, f := range a.files() {
		lists := slices.Collect(maps.Values(f.macros))
		for _, rule := range f.rules {
			lists = append(lists, rule.attributes)
		}
		for _, given := range slices.Concat(lists...) {
			if given.name == "filter" && hasText(given.value) {
				names[given.value] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}
