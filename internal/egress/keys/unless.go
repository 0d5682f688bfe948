package keys

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// leftOutKey is a key that gave way to another. It must stay outside the sandbox all the same.
type leftOutKey struct {
	name, value string
	env         []string
}

// applyUnless leaves out each credential whose "unless" names another that has a key.
func (r *Ring) applyUnless() {
	for _, name := range slices.Sorted(maps.Keys(r.Credentials)) {
		c := r.Credentials[name]
		if _, found := r.Credentials[c.Unless]; !found || c.Unless == name {
			continue
		}
		r.Notices = append(r.Notices, fmt.Sprintf("the key %s is sent, and %s is not; "+
			"to send that instead, unset the first one's variable, or: sbxd secret rm %[1]s", c.Unless, name))
		r.leftOut = append(r.leftOut, leftOutKey{name, r.keys[name].first, c.Env})
		if c.Signs() {
			r.withheld = awsHostVariables
		}
		r.Env = slices.DeleteFunc(r.Env, func(variable string) bool { return strings.HasSuffix(variable, "="+c.Placeholder(name)) })
		delete(r.Credentials, name)
		delete(r.keys, name)
	}
}

// withoutLeftOut returns env without the variables of the keys that were left out. It fails if another holds one.
func (r *Ring) withoutLeftOut(env []string) ([]string, error) {
	for _, key := range r.leftOut {
		var passed []string
		for _, variable := range env {
			name, value, _ := strings.Cut(variable, "=")
			if slices.Contains(key.env, name) {
				continue
			}
			if holdsKey(value, key.value) {
				return nil, fmt.Errorf("the variable %s would carry the real key of %s into the sandbox; leave it out", name, key.name)
			}
			passed = append(passed, variable)
		}
		env = passed
	}
	return env, nil
}
