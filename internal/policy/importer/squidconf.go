package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// squidConfig is what a Squid configuration says about access.
type squidConfig struct {
	acls   map[string]*acl // by name in lower case
	access []squidRule
	bump   []squidRule // the ssl_bump rules
	ports  bool        // a port is configured
	bumps  bool        // a port has the ssl_bump rules applied
}

// squidRule is an action, which is taken if all the terms match.
type squidRule struct {
	place  string
	action string
	terms  []term
}

func (r squidRule) refuses() bool { return r.action == "deny" || r.action == "terminate" }

type term struct {
	acl     *acl
	negated bool
}

// squidReader reads a configuration, with the files that it names.
type squidReader struct {
	*builder
	squidConfig
	files  Files
	dir    string
	others map[string]bool // directives that are not imported
	left   int             // how many more bytes may be read
}

const squidBytes = 16 << 20

func (b *builder) readSquid(source Source, text []byte) (*squidConfig, error) {
	dir, err := filepath.Abs(filepath.Dir(source.Path))
	if err != nil {
		return nil, err
	}
	r := &squidReader{
		builder: b, squidConfig: squidConfig{acls: builtInACLs()},
		files: source.Files, dir: dir, others: map[string]bool{}, left: squidBytes,
	}
	if err := r.parse(source.Path, string(text), 0); err != nil {
		return nil, err
	}
	if len(r.access) == 0 {
		return nil, fmt.Errorf("%s: it has no http_access line, so Squid would refuse everything", source.Path)
	}
	noteKeys(b, "", r.others)
	return &r.squidConfig, nil
}

func (r *squidReader) parse(path, text string, depth int) error {
	number, line := 0, ""
	for part := range strings.Lines(text + "\n\n") {
		number++
		part = strings.TrimSpace(part)
		if strings.HasPrefix(part, "#") {
			continue
		}
		part, continues := strings.CutSuffix(part, `\`)
		if line += part; continues && len(line) < 1<<20 {
			continue
		}
		place := fmt.Sprintf("%s:%d", path, number)
		if words := squidWords(line); len(words) > 0 {
			if err := r.directive(place, words[0], words[1:], depth); err != nil {
				return fmt.Errorf("%s: %w", place, err)
			}
		}
		line = ""
	}
	return nil
}

// squidWords splits a line, up to the word that starts a comment.
func squidWords(line string) []string {
	words := strings.Fields(line)
	if i := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); i >= 0 {
		return words[:i]
	}
	return words
}

func (r *squidReader) directive(place, name string, args []string, depth int) (err error) {
	switch name {
	case "acl":
		return r.define(place, args)
	case "http_access":
		r.access, err = r.appendRule(r.access, place, args, "allow", "deny")
	case "ssl_bump":
		r.bump, err = r.appendRule(r.bump, place, args,
			"splice", "bump", "peek", "stare", "terminate", "none", "client-first", "server-first")
	case "http_port", "https_port":
		r.ports = true
		r.bumps = r.bumps || slices.Contains(args, "ssl-bump")
	case "include":
		return r.include(args, depth)
	case "if":
		return errors.New("a conditional cannot be imported; keep only the lines that apply")
	case "adapted_http_access", "http_access2", "http_reply_access", "miss_access", "url_rewrite_program",
		"redirect_program", "adaptation_access", "icap_access", "cache_peer", "never_direct",
		"request_body_max_size", "reply_body_max_size":
		r.note(Looser, "%s is not imported, and may refuse what the policy allows", name)
	default:
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_-.") != "" {
			return fmt.Errorf("%.40q is not one of Squid's directives", name)
		}
		r.others[name] = true
	}
	return err
}

func (r *squidReader) appendRule(rules []squidRule, place string, args []string, actions ...string) ([]squidRule, error) {
	if len(args) < 2 || !slices.Contains(actions, args[0]) {
		return nil, fmt.Errorf("expected %s, and then the names of ACLs", strings.Join(actions, " or "))
	}
	terms, err := r.terms(args[1:])
	return append(rules, squidRule{place, args[0], terms}), err
}

func (r *squidReader) terms(words []string) (terms []term, err error) {
	for _, word := range words {
		name, negated := strings.CutPrefix(word, "!")
		a := r.acls[strings.ToLower(name)]
		if a == nil {
			return nil, fmt.Errorf("no ACL called %.70q is defined before this line; import the main configuration", name)
		}
		terms = append(terms, term{a, negated})
	}
	return terms, nil
}

func (r *squidReader) define(place string, args []string) error {
	if len(args) < 2 {
		return errors.New("expected acl NAME TYPE VALUE")
	}
	name, kind := args[0], args[1]
	a := r.acls[strings.ToLower(name)]
	if a == nil {
		a = newACL(name, kind)
	} else if a.name == "manager" {
		return nil // old configurations define it, and Squid ignores that
	} else if a.kind != kind {
		return fmt.Errorf("the ACL %.70s has the type %.70s already", name, a.kind)
	}
	values, err := r.values(args[2:])
	if err != nil {
		return err
	}
	if kind == "any-of" || kind == "all-of" {
		terms, err := r.terms(values)
		if err != nil {
			return err
		}
		a.addTerms(terms)
	} else {
		for _, value := range values {
			if problem := a.add(value); problem != "" {
				r.note(LeftOut, "%s: %.100q %s", place, value, problem)
			}
		}
	}
	r.acls[strings.ToLower(name)] = a
	return nil
}

// values replaces each quoted path by the lines of that file, and parameters("PATH") by its words.
func (r *squidReader) values(words []string) (values []string, err error) {
	for _, word := range words {
		path, isFunction := strings.CutPrefix(word, "parameters(")
		if !isFunction && word[0] != '"' && word[0] != '\'' {
			values = append(values, word)
			continue
		}
		text, err := r.read(strings.Trim(path, `"')`))
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(text) {
			words := squidWords(line)
			if isFunction {
				values = append(values, words...)
			} else if len(words) > 0 {
				values = append(values, strings.Join(words, " ")) // a line is one value, even with spaces
			}
		}
	}
	return values, nil
}

// places returns where to look for a file. A configuration is often kept away from the machine that it is for, so
// the last place is beside it.
func (r *squidReader) places(path string) []string {
	if !filepath.IsAbs(path) {
		return []string{filepath.Join(r.dir, path)}
	}
	return []string{
		path,
		filepath.Join(r.dir, filepath.Base(filepath.Dir(path)), filepath.Base(path)),
		filepath.Join(r.dir, filepath.Base(path)),
	}
}

func (r *squidReader) read(path string) (string, error) {
	for _, place := range r.places(path) {
		text, err := r.files.Read(place)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		const perFile = 1024
		if r.left -= len(text) + perFile; r.left < 0 {
			return "", errors.New("the files that it names have more than 16 MiB in all")
		}
		return string(text), err
	}
	return "", fmt.Errorf("there is no file %.200s; put a copy beside the configuration", path)
}

func (r *squidReader) include(patterns []string, depth int) error {
	const deepest = 16 // as in Squid
	if depth == deepest {
		return errors.New("the files include each other")
	}
	for _, pattern := range patterns {
		places := r.places(pattern)
		var paths []string
		for _, place := range places[:min(len(places), 2)] { // *.conf beside the configuration would match that too
			if paths == nil {
				paths, _ = r.files.Glob(place) // a bad pattern matches nothing
			}
		}
		if paths == nil && strings.ContainsAny(pattern, "*?[") {
			r.note(Looser, "no file matches %.200s, so any deny rule in those is missing", pattern)
		} else if paths == nil {
			paths = []string{pattern}
		}
		for _, path := range paths {
			text, err := r.read(path)
			if err == nil {
				err = r.parse(path, text, depth+1)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
