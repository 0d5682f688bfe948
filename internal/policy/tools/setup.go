package tools

import (
	"slices"
	"strings"

	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
)

// guard matches the start of a command that does nothing if some programs are there already.
var guard = lazy.Regexp(`\A((?:command -v [\w.+-]+ && )*command -v [\w.+-]+)(?: \|\| [^\n;&]*\z| && exit\n)`)

// installs returns the programs that a setup installs if they are missing, or nil if it may do more than that.
func installs(setup policy.Setup) (programs []string) {
	for _, command := range setup.Run {
		if strings.HasPrefix(command, "python3 -m pip --version && ") {
			programs = append(programs, "python3", "pip3")
			continue
		}
		match := guard().FindStringSubmatch(command)
		if match == nil {
			return nil
		}
		programs = append(programs, strings.Split(strings.ReplaceAll(match[1], "command -v ", ""), " && ")...)
	}
	return programs
}

// NeededSetups leaves out the setups that would only install programs which the user has. A setup runs without the
// user's tools, so one stays if a later one may need it.
func (found Found) NeededSetups(setups []policy.Setup) (needed []policy.Setup) {
	for _, setup := range slices.Backward(setups) {
		programs := installs(setup)
		isMissing := func(program string) bool { return !found.Programs[program] }
		mayUse := func(later policy.Setup) bool {
			words := strings.Fields(strings.Join(slices.Concat(later.Run, later.AllowFrom), " "))
			return installs(later) == nil || slices.ContainsFunc(programs, func(p string) bool { return slices.Contains(words, p) })
		}
		if programs == nil || slices.ContainsFunc(programs, isMissing) || slices.ContainsFunc(needed, mayUse) {
			needed = slices.Insert(needed, 0, setup)
		}
	}
	return needed
}
