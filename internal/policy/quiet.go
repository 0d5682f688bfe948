package policy

import (
	"fmt"
	"slices"
	"strings"
)

// QuietTarget is something whose refusal causes no notice, such as an agent's telemetry. It allows and denies nothing.
type QuietTarget struct {
	host Rule
	path string // a prefix; empty for the whole host
}

// QuietTargets are the entries of "quiet".
type QuietTargets []QuietTarget

// ParseQuiet reads entries of "quiet". Each is a name, which the start of a path may follow.
func ParseQuiet(texts ...string) (QuietTargets, error) {
	var targets QuietTargets
	for _, text := range texts {
		host, path, hasPath := strings.Cut(text, "/")
		rules, err := Parse(host, Deny)
		if err != nil || len(rules) != 1 || rules[0].name == "" || strings.ContainsAny(host, ": ") || strings.Contains(path, "*") {
			return nil, fmt.Errorf(`"quiet" takes a name and perhaps the start of a path, as in *.example.com or example.com/stats/, not %q`,
				shorten(text))
		}
		if hasPath {
			path = "/" + path
		}
		targets = append(targets, QuietTarget{rules[0], path})
	}
	return targets, nil
}

// Covers reports whether a request is quiet. With no path, it reports whether the whole host is.
func (q QuietTargets) Covers(name Name, path string) bool {
	return slices.ContainsFunc(q, func(t QuietTarget) bool { return t.host.Covers(name) && strings.HasPrefix(path, t.path) })
}

// Names reports whether any request to a host is quiet.
func (q QuietTargets) Names(name Name) bool {
	return slices.ContainsFunc(q, func(t QuietTarget) bool { return t.host.Covers(name) })
}

func (f *File) decodeQuiet(text string) error {
	f.Quiet = append(f.Quiet, text)
	_, err := ParseQuiet(text)
	return err
}
