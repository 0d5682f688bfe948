package setups

import (
	"maps"
	"path"
	"slices"
	"strings"

	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
)

// A kit can steer another kit's installer without either naming the other, as one that sets a company's registry does.
// These patterns match the variables and the files that do so.
var (
	installerVariable = lazy.Regexp(`^(PATH|GO[A-Z]+)$|(?i)_(proxy|mirror|registry)$|` +
		`^(npm_config_|yarn_|pnpm_|corepack_|node_|pip_|uv_|python|cargo_|rustup_|maven_|gradle_|java_|nuget_|playwright_|` +
		`apt_|debian_|git_|ssl_|curl_|ld_)`)
	installerFile = lazy.Regexp(`^/etc/(ssl|pki)/|^/usr/local/share/ca-certificates/|` +
		`^(/etc|/usr/etc|/usr/local/etc|/root|~)/(\.?(npmrc|yarnrc|gitconfig|curlrc|wgetrc|netrc)|` +
		`(\.config/|\.)?((pip/)?pip\.conf|uv/uv\.toml|go/env|cargo/config|m2/settings\.xml))`)

	// packageFile matches the settings and the database of the system's package manager, and packageManager its names.
	packageFile    = lazy.Regexp(`^/etc/(apt|apk|dnf|dpkg|yum\.repos\.d)/|^/(var/lib/(dpkg|apt|rpm|pacman)|(usr/)?lib/(apk|sysimage))/`)
	packageManager = lazy.Regexp(`\b(apt|dpkg|apk|dnf|microdnf|yum|rpm|zypper|pacman)\b`)

	pathWord = lazy.Regexp(`[\w./+@*-]+`)
	nameWord = lazy.Regexp(`\w+`)
)

// included returns the kit with that id, and those that it includes at any depth.
func included(kits []policy.KitParts, id string) (all []policy.KitParts) {
	for ids := []string{id}; len(ids) > 0; ids = ids[1:] {
		has := func(k policy.KitParts) bool { return k.ID == ids[0] }
		if i := slices.IndexFunc(kits, has); i >= 0 && !slices.ContainsFunc(all, has) {
			all, ids = append(all, kits[i]), append(ids, kits[i].Includes...)
		}
	}
	return all
}

// script returns a setup's commands, and the text of the files that they name.
func script(p policy.Provision, setup policy.Setup) string {
	text := strings.Join(slices.Concat(setup.AllowFrom, setup.Run), "\n")
	for _, file := range p.Files {
		if !file.ReadOnly && mentionsFile(text, file.Target) {
			text += "\n" + string(file.Data)
		}
	}
	return text
}

func mentionsFile(text, target string) bool {
	return slices.ContainsFunc(pathWord().FindAllString(text, -1), func(word string) bool {
		return path.Base(word) == path.Base(target)
	})
}

// inputs returns the variables and the files that some setups get. Those of other kits are left out, unless a setup
// names them or they may steer its installer. What a setup gets is part of its key, so no kit can change another's layer.
func inputs(p policy.Provision, setups []policy.Setup) policy.Provision {
	var own []policy.KitParts
	var text string
	for _, setup := range setups {
		if setup.Kit == "" {
			return allInputs(p)
		}
		own, text = append(own, included(p.KitParts, setup.Kit)...), text+"\n"+script(p, setup)
	}
	// wanted decides on something that the kits for which has is true bring. If there are none, a policy file does.
	wanted := func(has func(policy.KitParts) bool, steers func() bool) bool {
		fromForeignKit := slices.ContainsFunc(p.KitParts, func(k policy.KitParts) bool { return !k.BuiltIn && has(k) })
		return !slices.ContainsFunc(p.KitParts, has) || slices.ContainsFunc(own, has) || fromForeignKit && steers()
	}
	in, names := allInputs(p), nameWord().FindAllString(text, -1)
	maps.DeleteFunc(in.Env, func(name, _ string) bool {
		return !slices.Contains(names, name) && !wanted(
			func(k policy.KitParts) bool { return slices.Contains(k.Env, name) },
			func() bool { return installerVariable().MatchString(name) })
	})
	in.Files = slices.DeleteFunc(in.Files, func(f policy.Content) bool {
		return !wanted(
			func(k policy.KitParts) bool { return slices.Contains(k.Files, f.Target) },
			func() bool {
				forPackages := packageFile().MatchString(f.Target) && packageManager().MatchString(text)
				return forPackages || installerFile().MatchString(f.Target) || mentionsFile(text, f.Target)
			})
	})
	return in
}

// allInputs sorts the files, so that the order of the kits is no part of a key.
func allInputs(p policy.Provision) policy.Provision {
	files := slices.DeleteFunc(slices.Clone(p.Files), func(f policy.Content) bool { return f.ReadOnly })
	slices.SortStableFunc(files, func(a, b policy.Content) int { return strings.Compare(a.Target, b.Target) })
	return policy.Provision{Env: maps.Clone(p.Env), Files: files}
}
