package project

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/policy"
	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sys/subpath"
)

// languages has the kit for each, and the names of the files that show it. No file's content is read, so what a
// repository ships can choose among these kits, which have no key, and can do nothing else.
var languages = []struct{ kit, files string }{
	{"node", "package.json"},
	{"python", "pyproject.toml requirements*.txt setup.py Pipfile"},
	{"go", "go.mod go.work"},
	{"rust", "Cargo.toml"},
	{"java", "pom.xml build.gradle build.gradle.kts"},
	{"dotnet", "*.sln *.slnx *.csproj *.fsproj"},
}

// agents has the kit for each, which is also its program's name, and its directory in the home.
var agents = []struct{ kit, settings string }{
	{"claude", ".claude"}, {"codex", ".codex"}, {"gemini", ".gemini"}, {"copilot", ".copilot"}, {"opencode", ".config/opencode"},
}

var forgeKits = map[string]string{"github.com": "github", "dev.azure.com": "azure-devops", "ssh.dev.azure.com": "azure-devops"}

// Draft is a first file for a project.
type Draft struct {
	// Findings say what was found and why, for people.
	Findings []string
	// Agent is the agent's kit, if there is one.
	Agent string
	// SSHRemote reports whether a remote is reached over ssh.
	SSHRemote bool
	SSHAgent  bool

	kits, allow, hide []string
}

// Detect looks at the project in dir, and at the agents that the user has. The kits are built-in ones to add; an agent
// among them takes the place of any that would be found.
func (u User) Detect(dir string, kits []string) (*Draft, error) {
	d := &Draft{}
	files := listFiles(dir)
	d.findLanguages(files)
	isTracked := func(string) bool { return false }
	if repository, found := gitfiles.Find(dir); found && repository.Root == u.Top(dir) {
		d.findRemotes(repository.RemoteURLs())
		tracked := repository.Tracked(repository.Root)
		isTracked = func(file string) bool { return tracked[path.Join(dir, file)] }
	}
	d.findSecrets(files, isTracked)
	for _, name := range kits {
		if !slices.Contains(policy.BuiltInKits(), name) {
			return nil, fmt.Errorf("no kit called %.60q is built in; `sbxd kit ls` lists them", name)
		}
		kit, err := new(policy.Loader).LoadKit(name)
		if err != nil {
			return nil, err
		}
		d.kits = appendNew(d.kits, name)
		if kit.Command != nil {
			d.Agent = name
		}
	}
	if d.Agent == "" {
		d.findAgent(u.Home, dir)
	}
	return d, nil
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (d *Draft) found(line string) { d.Findings = appendNew(d.Findings, Visible(line)) }

// findSecrets points out files that often hold keys. Hiding a tracked one would not help, since git has it too.
func (d *Draft) findSecrets(files []string, isTracked func(string) bool) {
	const most = 10
	likely := gitfiles.Patterns(".env", ".env.*", "*.env", ".envrc", ".npmrc", ".pypirc", ".netrc", "*.pem", "*.key", "*.tfvars",
		"credentials.json", "secrets.json", "secrets.y*ml", "!*.example", "!*.sample", "!*.template")
	plain := regexp.MustCompile(`^[\w./-]+$`) // so that the name is a pattern for itself
	for _, file := range files {
		if len(d.hide) < most && !isTracked(file) && plain.MatchString(file) && likely.Matches(path.Base(file), false) {
			d.hide = append(d.hide, file)
		}
	}
	if d.hide != nil {
		d.found(strings.Join(d.hide, ", ") + `, which git does not track, and which may hold keys that the sandbox can read; ` +
			"to prevent that, take the // off \"hide\" before the first `sbxd open`")
	}
}

func (d *Draft) findLanguages(files []string) {
	for _, language := range languages {
		patterns := gitfiles.Patterns(strings.Fields(language.files)...)
		i := slices.IndexFunc(files, func(file string) bool { return patterns.Matches(path.Base(file), false) })
		if i >= 0 {
			d.kits = append(d.kits, language.kit)
			d.found(fmt.Sprintf("%s, from %s", language.kit, files[i]))
		}
	}
}

// listFiles returns the files in the top three levels of dir, the shallowest first. It leaves out other people's code.
func listFiles(dir string) (files []string) {
	const deepest, mostDirs = 2, 2000
	skipped := []string{"node_modules", "vendor", "third_party", "testdata", "target", "build", "dist", "venv"}
	queue := []string{""}
	for i := 0; i < min(len(queue), mostDirs); i++ {
		entries, _ := os.ReadDir(filepath.Join(dir, queue[i])) // what cannot be read shows no language
		for _, entry := range entries {
			name := path.Join(queue[i], entry.Name())
			switch {
			case !entry.IsDir():
				files = append(files, name)
			case strings.Count(name, "/") < deepest && entry.Name()[0] != '.' && !slices.Contains(skipped, entry.Name()):
				queue = append(queue, name)
			}
		}
	}
	return files
}

func (d *Draft) findRemotes(urls []string) {
	for _, text := range urls {
		remote := parseRemote(text)
		if remote == nil {
			continue
		}
		host := strings.ToLower(remote.Hostname())
		rule, ok := remoteRule(remote.Scheme, host, remote.Port())
		if !ok {
			d.found(fmt.Sprintf("a remote at %s, which is left out because it is no plain host name", host))
			continue
		}
		kit := forgeKits[host]
		if kit != "" {
			d.kits = appendNew(d.kits, kit)
		}
		if kit == "" || rule != "https://"+host {
			d.allow = appendNew(d.allow, rule)
		}
		d.SSHRemote = d.SSHRemote || remote.Scheme == "ssh"
		d.found(fmt.Sprintf("a remote at %s, over %s", host, remote.Scheme))
	}
}

// parseRemote reads the forms of git-clone(1). It returns nil for a remote that is not on the network.
func parseRemote(text string) *url.URL {
	if !strings.Contains(text, "://") {
		host, rest, isSCP := strings.Cut(text, ":")
		if !isSCP || strings.Contains(host, "/") || strings.HasPrefix(rest, ":") {
			return nil
		}
		text = "ssh://" + host
	}
	remote, err := url.Parse(text)
	if err != nil || remote.Host == "" {
		return nil
	}
	if remote.Scheme == "git+ssh" || remote.Scheme == "ssh+git" {
		remote.Scheme = "ssh"
	}
	return remote
}

// remoteRule returns the rule for a remote, if that is one host with a name. An archive or an earlier sandbox may have
// written the configuration, so it must not be able to spell a wildcard, a second rule, or this machine.
func remoteRule(scheme, host, port string) (string, bool) {
	_, notAddress := netip.ParseAddr(host)
	plain := regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)+$`).MatchString(host)
	if !plain || notAddress == nil || strings.HasSuffix(host, ".sbxd.internal") || strings.HasSuffix(host, ".docker.internal") {
		return "", false
	}
	var text string
	switch scheme {
	case "https", "http":
		text = strings.TrimSuffix(scheme+"://"+host+":"+port, ":")
	case "ssh":
		text = "tcp://" + host + ":" + cmp.Or(port, "22")
	case "git":
		text = "tcp://" + host + ":" + cmp.Or(port, "9418")
	}
	rules, err := policy.Parse(text, policy.Allow)
	if err != nil || len(rules) != 1 {
		return "", false
	}
	return policy.Texts(rules)[0], true
}

// findAgent looks only at what the user has, since an agent's kit gets their key.
func (d *Draft) findAgent(home, project string) {
	var installed, used []string
	for _, agent := range agents {
		program, err := exec.LookPath(agent.kit)
		if err == nil && !subpath.Within(policy.RealPath(filepath.Dir(program)), project) {
			installed = append(installed, agent.kit)
		}
		if home != "" && home != project && exists(filepath.Join(home, agent.settings)) {
			used = append(used, agent.kit)
		}
	}
	both := slices.DeleteFunc(slices.Clone(installed), func(kit string) bool { return !slices.Contains(used, kit) })
	for _, kit := range slices.Concat(both, installed, used) {
		switch {
		case d.Agent == "":
			d.Agent, d.kits = kit, append(d.kits, kit)
			d.found(fmt.Sprintf("the agent %s", kit))
		case kit != d.Agent:
			d.found(fmt.Sprintf(`the agent %s too; to use it, put it in place of %s in "kits"`, kit, d.Agent))
		}
	}
}

// Text returns the file.
func (d *Draft) Text() []byte {
	var text strings.Builder
	text.WriteString("// This project's sandbox. After a change, run `sbxd trust`.\n{\n")
	fmt.Fprintf(&text, "  \"kits\": [%s],\n", strings.Join(quoteAll(d.kits), ", "))
	text.WriteString("  \"allow\": [\n")
	const githubSSH = "tcp://github.com:22"
	allow := slices.Clone(d.allow)
	if i := slices.Index(allow, githubSSH); i >= 0 && !d.SSHAgent {
		allow = slices.Delete(allow, i, i+1)
		fmt.Fprintf(&text, "    // %q, // for \"sshAgent\"; without both, git reaches GitHub over HTTPS\n", githubSSH)
	}
	if len(allow) > 0 {
		fmt.Fprintf(&text, "    %s\n", strings.Join(quoteAll(allow), ",\n    "))
	}
	text.WriteString("  ],\n  \"run\": {\n")
	if d.SSHAgent {
		text.WriteString("    \"sshAgent\": true,\n")
	} else if d.SSHRemote {
		text.WriteString("    // \"sshAgent\": true, // lets the sandbox push, with every key in your ssh agent\n")
	}
	if d.hide != nil {
		fmt.Fprintf(&text, "    // \"hide\": [%s], // keeps these out of new sandboxes\n", strings.Join(quoteAll(d.hide), ", "))
	}
	text.WriteString("    \"tools\": true\n  }\n}\n")
	return []byte(text.String())
}

func quoteAll(texts []string) (quoted []string) {
	for _, text := range texts {
		quoted = append(quoted, jsonc.Quote(text))
	}
	return quoted
}
