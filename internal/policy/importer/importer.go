// Package importer converts the network rules of other tools to a policy. Start with Import.
//
// What a policy cannot say is resolved toward refusing: an allow rule is narrowed or left out, and a deny rule is
// widened. Every such difference, and every one in the other direction, becomes a Note.
package importer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sbxd/internal/policy"
	"sbxd/internal/sys/textfile"
)

// Difference says how a policy departs from its source.
type Difference string

// The differences.
const (
	LeftOut  Difference = "left out"
	Stricter Difference = "allows less"
	Looser   Difference = "ALLOWS MORE"
)

// Note is one difference between a policy and its source. Its text may quote the source.
type Note struct {
	Difference Difference
	Text       string
}

func (n Note) String() string { return string(n.Difference) + ": " + n.Text }

// Result is an imported policy.
type Result struct {
	Description string   `json:"description"`
	Allow       []string `json:"allow"`
	Deny        []string `json:"deny,omitempty"`
	Notes       []Note   `json:"-"`
}

// JSON returns the text of the policy file.
func (r *Result) JSON() ([]byte, error) {
	text, err := json.MarshalIndent(r, "", "  ")
	return append(text, '\n'), err
}

// Source is a file to import.
type Source struct {
	Path string
	// Clients are the Squid ACLs about clients that a sandbox is taken to match. It then matches no other.
	Clients []string
	// Files reads the file, and those that it names.
	Files Files
}

// Files is access to a file system.
type Files struct {
	Read func(path string) ([]byte, error) // as textfile.Read does
	Glob func(pattern string) ([]string, error)
}

// Import converts a file, whose format it tells from the content.
func Import(source Source) (*Result, error) {
	text, err := source.Files.Read(source.Path)
	if err != nil {
		return nil, err
	}
	format := policy.DetectFormat(text)
	if source.Clients != nil && format != policy.SquidConfig {
		return nil, fmt.Errorf("--client is for Squid's ACLs, and %s is no Squid configuration", source.Path)
	}
	b := &builder{
		Result: Result{Description: "Imported from " + string(format), Allow: []string{}},
		seen:   map[entry]bool{},
		noted:  map[Note]bool{},
	}
	switch format {
	case policy.SquidConfig:
		err = b.importSquid(source, text)
	case policy.ClaudeSettings:
		err = b.importClaude(source.Path, text)
	case policy.DockerKit:
		err = b.importDocker(source.Path, text)
	case policy.CiliumPolicy:
		err = b.importCilium(source.Path, text)
	default:
		err = unknownFormat(source.Path, text)
	}
	if err != nil {
		return nil, err
	}
	if b.everyPort != nil {
		b.note(Stricter, "the source opens every port of %s; a name has 443 and 80 here, so add others as NAME:PORT",
			list(b.everyPort))
	}
	slices.Sort(b.Allow) // so that the order of keys in the source makes no difference
	slices.Sort(b.Deny)
	written, err := b.JSON()
	if err == nil && (b.full() || len(written) > textfile.MaxSize) {
		err = fmt.Errorf("%s: a policy holds at most %d rules and 4 MiB, and this needs more", source.Path, policy.MaxRules)
	}
	return &b.Result, err
}

func unknownFormat(path string, text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return fmt.Errorf("%s: the file is empty", path)
	}
	if _, err := policy.ParseFile(policy.Origin{Name: path}, text); err == nil {
		return fmt.Errorf("%s is a policy already; use it with --policy", path)
	}
	if _, err := policy.ParseList(path, text); err == nil {
		return fmt.Errorf("%s is a list of hosts, which needs no import; use it with --allow-file", path)
	}
	problem := "is not"
	if json.Valid(text) {
		problem = "has no network rules to import; those come from"
	}
	return fmt.Errorf("%s %s %s, %s, %s or %s",
		path, problem, policy.SquidConfig, policy.ClaudeSettings, policy.DockerKit, policy.CiliumPolicy)
}

// builder collects a Result, with each rule and note once.
type builder struct {
	Result
	seen      map[entry]bool
	noted     map[Note]bool
	everyPort []string // names that the source allows on every port
}

type entry struct {
	effect policy.Effect
	rule   string
}

// full reports that the import will fail, so that a loop which multiplies rules can stop early.
func (b *builder) full() bool { return len(b.seen) > policy.MaxRules }

func (b *builder) note(d Difference, format string, args ...any) {
	n := Note{d, fmt.Sprintf(format, args...)}
	if !b.noted[n] {
		b.noted[n] = true
		b.Notes = append(b.Notes, n)
	}
}

// noteMissing notes a part of the source that has no rule. Without a deny rule, the policy may allow more.
func (b *builder) noteMissing(effect policy.Effect, part string) {
	if effect == policy.Deny {
		b.note(Looser, "a deny rule is missing: %s", part)
	} else {
		b.note(LeftOut, "%s", part)
	}
}

// add adds a rule, or notes why a policy cannot have it.
func (b *builder) add(effect policy.Effect, t target) bool {
	if b.full() {
		return false
	}
	rules, err := policy.Parse(t.String(), effect)
	switch {
	case err != nil:
		b.noteMissing(effect, err.Error())
		return false
	case effect == policy.Allow && t.host == host(policy.HostService):
		b.note(LeftOut, "%s, which would open the host's loopback here", t.host)
		return false
	}
	e := entry{effect, rules[0].String()}
	switch {
	case b.seen[e]:
	case effect == policy.Allow:
		b.Allow = append(b.Allow, e.rule)
	default:
		b.Deny = append(b.Deny, e.rule)
	}
	b.seen[e] = true
	return true
}

// noteKeys names the keys of a file that are not imported.
func noteKeys[V any](b *builder, parent string, keys map[string]V, harmless ...string) {
	var names []string
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !slices.Contains(harmless, key) {
			names = append(names, parent+key)
		}
	}
	if names != nil {
		b.note(LeftOut, "%s", strings.Join(names, ", "))
	}
}

// list joins the first few items.
func list(items []string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
