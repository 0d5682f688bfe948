package keys

import (
	"os"
	"path/filepath"
	"strings"

	"sbxd/internal/policy"
)

// checkFiles records the files of the secrets, and lets the host refuse them.
func (r *Ring) checkFiles(host Host, secrets map[string]*policy.Secret) error {
	for _, secret := range secrets {
		for _, part := range secret.Parts() {
			r.recordFiles(host, part)
		}
	}
	if host.CheckFiles == nil {
		return nil
	}
	return host.CheckFiles(r.Files, r.Trusted)
}

// recordFiles adds what a source reads or runs to Files and Trusted.
func (r *Ring) recordFiles(host Host, s *policy.Secret) {
	file, used := s.File, s.Command
	if s.GitHubApp != nil {
		file = s.GitHubApp.KeyFile
	}
	if len(used) > 0 && !strings.Contains(used[0], "/") {
		used = used[1:len(used):len(used)]
		for _, dir := range filepath.SplitList(host.getenv("PATH")) {
			used = append(used, filepath.Join(dir, s.Command[0]))
		}
	}
	_ = host.Caller.Do(func() error { // a source cannot reach what the caller cannot
		for _, path := range append([]string{file}, used...) {
			path = host.Caller.Expand(path)
			if filepath.IsAbs(path) {
				r.Trusted = append(r.Trusted, pathsOnTheWay(path)...)
			}
		}
		if resolved, err := filepath.EvalSymlinks(host.Caller.Expand(file)); file != "" && err == nil {
			r.Files = append(r.Files, resolved)
		}
		return nil
	})
}

// pathsOnTheWay returns the real path of each directory, symlink and file that the kernel meets on its way to path.
func pathsOnTheWay(path string) (met []string) {
	const longest = 1024 // a loop of symlinks ends here
	at := "/"
	for rest := path; rest != "" && len(met) < longest; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		at = filepath.Join(at, name)
		met = append(met, at)
		if target, err := os.Readlink(at); err == nil {
			at, rest = filepath.Dir(at), target+"/"+rest
			if filepath.IsAbs(target) {
				at = "/"
			}
		}
	}
	return met
}
