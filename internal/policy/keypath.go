package policy

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// checkPath refuses a "path" unless it is the start of a path, with one place for the key.
func (i Injection) checkPath() error {
	if i.Path == "" {
		return nil
	}
	before, after, marked := strings.Cut(i.Path, "{secret}")
	if !marked || !strings.HasPrefix(before, "/") || strings.Contains(after, "{secret}") {
		return errors.New(`"path" starts with / and has {secret} in it once, as in "/bot{secret}/"`)
	}
	literal := before + "x" + after
	parsed, err := url.Parse(literal)
	if err != nil || parsed.EscapedPath() != literal || strings.Contains(literal, "*") || strings.Contains(literal, "//") {
		return errors.New(`"path" is the start of a path as clients send it, with no wildcard, query or space; ` +
			`write an entry for each place`)
	}
	return nil
}

// checkPathFits refuses a "path" that starts differently from the path of every rule, since the key would never be sent.
// It compares only the text before the key and before the first wildcard.
func (i Injection) checkPathFits(rules []Rule) error {
	if i.Path == "" {
		return nil
	}
	start, _, _ := strings.Cut(i.Path, "{secret}")
	start, _ = url.PathUnescape(start) // if the key splits an escape, this is empty, and fits every rule
	for _, r := range rules {
		fixed, _, _ := strings.Cut("/"+strings.Join(r.path, "/"), "*")
		if strings.HasPrefix(start, fixed) || strings.HasPrefix(fixed, start) {
			return nil
		}
	}
	return fmt.Errorf(`no request can match both "on" and the "path" %q; both start at the first / after the host`, shorten(i.Path))
}
