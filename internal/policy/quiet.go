package policy

import (
	"fmt"
	"slices"
)

// QuietHosts are names whose refusal causes no notice, such as an agent's telemetry. They allow and deny nothing.
type QuietHosts []Rule

// ParseQuiet reads entries of "quiet".
func ParseQuiet(texts ...string) (QuietHosts, error) {
	var hosts QuietHosts
	for _, text := range texts {
		rules, err := Parse(text, Deny)
		if err != nil {
			return nil, err
		}
		for _, r := range rules {
			if r.name == "" || r.scheme != "" || r.port != 0 || r.aboutRequests() {
				return nil, fmt.Errorf(`"quiet" takes names, such as telemetry.example.com or *.example.com, not %q`, shorten(text))
			}
		}
		hosts = append(hosts, rules...)
	}
	return hosts, nil
}

// Covers reports whether name is one of the hosts.
func (q QuietHosts) Covers(name Name) bool {
	return slices.ContainsFunc(q, func(r Rule) bool { return r.Covers(name) })
}

func (f *File) decodeQuiet(text string) error {
	hosts, err := ParseQuiet(text)
	f.Quiet = append(f.Quiet, Texts(hosts)...)
	return err
}
