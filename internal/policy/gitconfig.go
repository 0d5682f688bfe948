package policy

import (
	"path"
	"slices"
)

const (
	gitConfigDir   = "/etc/gitconfig.d"
	githubRewrites = gitConfigDir + "/github"
)

// GitIncludes returns the targets of those Files that git inside is to read as settings.
func (p *Provision) GitIncludes() (targets []string) {
	for _, file := range p.Files {
		if path.Dir(file.Target) == gitConfigDir {
			targets = append(targets, file.Target)
		}
	}
	return targets
}

// KeepSSHRemotes drops the github kit's rewriting of ssh remotes to HTTPS, if the user has provided for ssh.
func (f *File) KeepSSHRemotes(sshAgent bool) {
	i := slices.IndexFunc(f.Files, func(c Content) bool { return c.Target == githubRewrites })
	if i >= 0 && (sshAgent || slices.ContainsFunc(f.Allow, opensGitHubSSH)) {
		f.Files = slices.Delete(f.Files, i, i+1)
	}
}

func opensGitHubSSH(r Rule) bool {
	if r.ByAddress() || !slices.ContainsFunc(r.services(), func(s Service) bool { return s.Scheme == TCP }) {
		return false
	}
	return r.Covers("github.com") && r.port == 22 || r.Covers("ssh.github.com") && r.port == 443
}
