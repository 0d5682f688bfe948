package policy

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sys/lazy"
)

const fileVersion = 1

// File is what a policy file says, or what several say together.
type File struct {
	Allow, Deny []Rule
	Provision
	Command     []string
	Credentials map[string]Credential
	Secrets     map[string]*Secret
	Run         Defaults

	Description string
	// AgentSettings are files and directories in the caller's home, written with ~/, that --agent-settings brings in.
	AgentSettings []string

	kits             []kitRef
	independentSetup bool
}

// Origin is where a file came from.
type Origin struct {
	Name      string // for errors
	Dir       string // which its relative paths start from
	Home      string // what ~/ stands for in them
	NoSecrets string // if it may not have "secrets", what kind of file it is
	Foreign   bool   // its credentials need the user's consent
	Files     fs.FS  // what "files" may name; nil for any file of the host
	BuiltIn   bool
	Scope     string // what sets its volumes apart from the user's own, if anything

	inputs *Inputs // set if it is a project's file, or a kit that one names
}

// ParseFile reads the text of a policy file.
func ParseFile(origin Origin, text []byte) (*File, error) {
	root, err := jsonc.Parse(origin.Name, text)
	if err != nil {
		return nil, pointToImport(origin.Name, text, err)
	}
	f := &File{}
	err = root.Object(jsonc.Fields{
		"$schema":         jsonc.String(new(string)),
		"version":         jsonc.Version(fileVersion),
		"allow":           f.rules(Allow),
		"deny":            f.rules(Deny),
		"quiet":           jsonc.Each(jsonc.Text(f.decodeQuiet)),
		"env":             f.decodeEnv,
		"command":         jsonc.Strings(&f.Command),
		"credentials":     f.decodeCredentials,
		"secrets":         f.decodeSecrets(origin),
		"description":     jsonc.String(&f.Description),
		"kits":            jsonc.Each(f.decodeKit),
		"allowFrom":       jsonc.Strings(&f.AllowFrom),
		"setup":           f.decodeSetup(origin),
		"onStart":         jsonc.Strings(&f.OnStart),
		"files":           f.decodeFiles(origin),
		"volumes":         f.decodeVolumes(origin),
		"caches":          f.decodeCaches(false),
		"exclusiveCaches": f.decodeCaches(true),
		"agentSettings":   f.decodeAgentSettings(origin),
		"run":             f.decodeRun(origin),
	})
	return f, pointToImport(origin.Name, text, err)
}

// ContainerEnv returns the variables for another engine's container. It leaves out those that would lead to a file
// which that does not get.
func (f *File) ContainerEnv() map[string]string {
	env := maps.Clone(f.Env)
	maps.DeleteFunc(env, func(name, value string) bool {
		return name == "PATH" || slices.ContainsFunc(f.Files, func(c Content) bool { return strings.Contains(value, c.Target) })
	})
	return env
}

func (f *File) rules(effect Effect) jsonc.Decoder {
	return jsonc.Each(jsonc.Text(func(text string) error { return f.Add(effect, text) }))
}

func (f *File) decodeEnv(v jsonc.Value) error {
	if err := jsonc.StringMap(&f.Env)(v); err != nil {
		return err
	}
	for key := range f.Env {
		if err := CheckEnvName(key); err != nil {
			return err
		}
	}
	return nil
}

var envName = lazy.Regexp(`^[^=\x00\s]+$`)

// CheckEnvName refuses what cannot name an environment variable.
func CheckEnvName(name string) error {
	if !envName().MatchString(name) {
		return fmt.Errorf("%q cannot name an environment variable; write one like GH_TOKEN", shorten(name))
	}
	return nil
}

// ParseList reads the text of the allow file called name: one rule a line, with # comments.
func ParseList(name string, text []byte) (*File, error) {
	f := &File{}
	if err := f.addList(name, text); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *File) addList(name string, text []byte) error {
	f.Allow = withRoom(f.Allow, bytes.Count(text, []byte("\n")))
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		rule, _, _ := strings.Cut(line, "#")
		if strings.TrimSpace(rule) == "" {
			continue
		}
		if err := f.Add(Allow, rule); err != nil {
			return pointToImport(name, text, fmt.Errorf("%s:%d: %w", name, number, err))
		}
	}
	return nil
}

// withRoom at least doubles a list that lacks room for n more rules. A Rule is large, and append would copy it often.
func withRoom(rules []Rule, n int) []Rule {
	n = min(n, MaxRules)
	if n <= cap(rules)-len(rules) {
		return rules
	}
	return slices.Grow(rules, max(n, len(rules)))
}

// Add parses rules and adds them.
func (f *File) Add(effect Effect, texts ...string) error {
	list := &f.Deny
	if effect == Allow {
		list = &f.Allow
	}
	for i, text := range texts {
		rules, err := appendRules(withRoom(*list, len(texts)-i), text, effect)
		if err != nil {
			return err
		}
		*list = rules
		if len(f.Allow)+len(f.Deny) > MaxRules {
			return errTooManyRules
		}
	}
	return nil
}

// Merge adds what a later file says. Rules and injections add up; for anything else, the later file wins.
func (f *File) Merge(later *File) {
	f.Allow = append(f.Allow, later.Allow...)
	f.Deny = append(f.Deny, later.Deny...)
	f.addProvision(later.Provision)
	f.Run.merge(later.Run)
	f.AgentSettings = append(f.AgentSettings, later.AgentSettings...)
	f.Secrets = merged(f.Secrets, later.Secrets)
	for name, c := range later.Credentials {
		f.mergeCredential(name, c)
	}
	if later.Command != nil {
		f.Command = later.Command
	}
}

// named is what files keep by name.
type named interface{ string | Credential | *Secret }

func merged[V named](into, later map[string]V) map[string]V {
	if into == nil {
		into = map[string]V{}
	}
	maps.Copy(into, later)
	return into
}

func sortedKeys[V named](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Policy returns the file's rules, with those that its credentials imply.
func (f *File) Policy(inspectAll bool, bounds Bounds) (*Policy, error) {
	watched, err := watched(f.Credentials)
	if err != nil {
		return nil, err
	}
	allow := append(slices.Clip(f.Allow), watched...)
	return New(Rules{Allow: allow, Deny: f.Deny, Watch: watched, InspectAll: inspectAll, Bounds: bounds})
}

// Texts returns the rules in their normal form.
func Texts(rules []Rule) []string {
	texts := make([]string, len(rules))
	for i, r := range rules {
		texts[i] = r.text
	}
	return texts
}

// Kits returns the kits that the file itself names, as it writes them.
func (f *File) Kits() (names []string) {
	for _, kit := range f.kits {
		names = append(names, kit.name)
	}
	return names
}
