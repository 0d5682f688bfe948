package spec

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/lazy"
	"sbxd/runtime"
)

// User is who a command runs as.
type User struct {
	Name, Home string
	Owner      runtime.Owner
}

// Root is the sandbox's root.
var Root = User{Name: "root", Home: "/root"}

var plainUserName = lazy.Regexp(`^[\w][\w.@-]*$`)

// UserFor mirrors the caller, so that paths and owners look the same inside. It is root only when asked.
func UserFor(c caller.Caller, root bool) User {
	const firstUser = 1000
	u := User{"agent", "/home/agent", runtime.Owner{UID: firstUser, GID: firstUser}}
	if root {
		return Root
	}
	if c.UID == 0 {
		return u
	}
	u.Owner = runtime.Owner{UID: c.UID, GID: c.GID}
	if plainUserName().MatchString(c.Name) && c.Name != "root" {
		u.Name, u.Home = c.Name, "/home/"+c.Name
	}
	home := filepath.Clean(c.Home)
	if strings.Count(home, "/") > 1 && filepath.IsAbs(home) && !strings.ContainsAny(home, ":\n") {
		u.Home = home
	}
	return u
}

// Expand turns a target of a policy or a flag into a path.
func (u User) Expand(target string) string {
	if rest, ok := strings.CutPrefix(target+"/", "~/"); ok {
		return filepath.Join(u.Home, rest)
	}
	return filepath.Clean(target)
}

// Env returns a policy's variables as they are for this user.
func (u User) Env(variables map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		value := variables[name]
		if rest, ok := strings.CutPrefix(value, "~/"); ok {
			value = u.Home + "/" + rest
		}
		env = append(env, name+"="+value)
	}
	return env
}
