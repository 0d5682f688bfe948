package policy

import (
	"errors"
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
