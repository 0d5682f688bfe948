package project

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"sbxd/internal/policy"
)

// Section is one kind of thing that a file grants. Its text is printable ASCII.
type Section struct {
	Title string
	Lines []string
	// Sensitive is set for what reaches the user's keys, files or programs.
	Sensitive bool
}

type sections []Section

func (all *sections) add(title string, lines ...string) {
	if len(lines) == 0 {
		return
	}
	section := Section{Title: Visible(title)}
	for _, line := range lines {
		section.Lines = append(section.Lines, Visible(line))
	}
	*all = append(*all, section)
}

// Visible escapes whatever could move the cursor or pass for other letters. It also counts out a long run of spaces,
// which could push text to where it looks like a line of ours.
func Visible(text string) string {
	var visible strings.Builder
	for _, r := range text {
		if r >= ' ' && r <= '~' {
			visible.WriteRune(r)
		} else {
			visible.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	if !strings.Contains(text, "     ") {
		return visible.String()
	}
	count := func(spaces string) string { return fmt.Sprintf(" <%d spaces> ", len(spaces)) }
	return regexp.MustCompile(` {5,}`).ReplaceAllStringFunc(visible.String(), count)
}

// grants describes all that was loaded. It is made from the parsed values, so comments and descriptions have no part
// in it. The sensitive sections come last, where no long list can scroll them away.
func grants(l *policy.Loader, inputs *policy.Inputs) []Section {
	sensitive := hostGrants(l, inputs)
	for i := range sensitive {
		sensitive[i].Sensitive = true
	}
	return append(sandboxGrants(l), sensitive...)
}

func sandboxGrants(l *policy.Loader) (all sections) {
	var installers, env []string
	for _, setup := range l.Setups {
		if name, isBuiltIn := strings.CutPrefix(setup.Name, "the kit "); isBuiltIn { // the others have absolute paths
			installers = append(installers, name)
		} else {
			all.add("Sets up once, for "+setup.Name, setup.Describe()...)
		}
	}
	if installers != nil {
		all.add("Installs, if missing", strings.Join(installers, ", "))
	}
	for _, name := range slices.Sorted(maps.Keys(l.Env)) {
		env = append(env, name+"="+l.Env[name])
	}
	all.add("Sets", env...)
	var caches []string
	for _, cache := range l.Caches {
		caches = append(caches, cache.Target)
	}
	all.add("Keeps for this project", caches...)
	all.add("Runs inside at each start", l.OnStart...)
	if l.Command != nil {
		all.add("Runs", strings.Join(l.Command, " "))
	}
	all.add("Defaults", describeDefaults(l.Run)...)
	all.add("Hides", l.Run.Hide...)
	all.add("Gives no notice of refusing", l.Quiet...)
	all.add("Denies", policy.Texts(l.Deny)...)
	all.add("Allows", policy.DescribeRules(policy.Texts(l.Allow), l.AllowFrom)...)
	return all
}

func describeDefaults(d policy.Defaults) (lines []string) {
	if d.Workspace != "" && d.Workspace != "rw" {
		lines = append(lines, "--workspace="+d.Workspace)
	}
	if d.OnDeny != "" {
		lines = append(lines, "--on-deny="+d.OnDeny)
	}
	if d.Isolation != "" {
		lines = append(lines, "--isolation="+string(d.Isolation))
	}
	if d.Memory != nil {
		lines = append(lines, "--memory="+units.BytesSize(float64(*d.Memory)))
	}
	lines = slices.Concat(lines, flag("cpus", d.CPUs), flag("pids", d.PIDs), flag("timeout", d.Timeout), flag("inspect", d.Inspect))
	for name, value := range map[string]*bool{
		"tools": d.Tools, "ssh-agent": d.SSHAgent, "agent-settings": d.AgentSettings, "docker": d.Docker, "nested": d.Nested,
	} {
		if !isOn(value) {
			lines = append(lines, flag(name, value)...)
		}
	}
	slices.Sort(lines)
	return lines
}

func flag[T comparable](name string, value *T) []string {
	if value == nil {
		return nil
	}
	return []string{fmt.Sprintf("--%s=%v", name, *value)}
}

func isOn(toggle *bool) bool { return toggle != nil && *toggle }

func hostGrants(l *policy.Loader, inputs *policy.Inputs) (all sections) {
	var volumes, ports []string
	for _, v := range l.Volumes {
		volumes = append(volumes, v.Target+" in your volume "+v.Name)
	}
	all.add("Keeps between runs", volumes...)
	for _, p := range l.Run.Publish {
		ports = append(ports, fmt.Sprintf("port %d at %s", p.Port, p.Host))
	}
	all.add("Publishes", ports...)
	if image := l.Run.Image; image != nil && image.Ref != "" {
		all.add("Takes its root from", image.Ref)
	} else if image != nil {
		context := "with the files in " + image.Context
		if image.Context == "" {
			context = "with no file to COPY, since its directory holds the project; for that, give it a directory of its own"
		}
		all.add("Builds outside the sandbox, with no firewall", image.Dockerfile, context)
	}
	all.add("Shares your files", describeShares(l, inputs)...)
	for _, name := range slices.Sorted(maps.Keys(l.Credentials)) {
		c := l.Credentials[name]
		title, lines := "Sends your key "+name, c.Describe(name)
		if c.Optional {
			title += ", if you have one"
		}
		if l.Secrets[name] != nil {
			lines[0] = "from the source below"
		}
		all.add(title, lines...)
	}
	if isOn(l.Run.Docker) {
		all.add("Runs a Docker engine of its own", "unless it is in a VM, that exposes more of this machine's kernel")
	}
	if isOn(l.Run.Nested) {
		all.add("Allows user namespaces", "unless it is in a VM, that exposes more of this machine's kernel")
	}
	if isOn(l.Run.SSHAgent) {
		all.add("Uses your ssh agent", "it can sign and log in with every key in it, at any host that is allowed")
	}
	for _, name := range slices.Sorted(maps.Keys(l.Secrets)) {
		title := "Reads the key " + name + " on this machine, as you"
		if slices.ContainsFunc(l.Secrets[name].Parts(), func(s *policy.Secret) bool { return s.Command != nil }) {
			title = "Runs a command on this machine, as you, for the key " + name
		}
		source, _ := json.Marshal(l.Secrets[name]) // it holds only strings and numbers
		all.add(title, string(source))
	}
	return all
}

func describeShares(l *policy.Loader, inputs *policy.Inputs) (lines []string) {
	for _, c := range inputs.Copied {
		lines = append(lines, "a copy of "+c.RealPath+", at "+c.Target)
	}
	if isOn(l.Run.Tools) {
		lines = append(lines, "the programs on your PATH and their installations, without credential files")
	}
	if len(l.AgentSettings) > 0 || isOn(l.Run.AgentSettings) {
		when := "with --agent-settings: "
		if isOn(l.Run.AgentSettings) {
			when = "read-only: "
		}
		lines = append(lines, when+cmp.Or(strings.Join(l.AgentSettings, ", "), "your settings for the agent"))
	}
	how := map[string]string{"": "read-only", "ro": "read-only", "cow": "a private copy of", "rw": "WRITABLE"}
	for _, m := range l.Run.Mounts {
		lines = append(lines, how[m.Mode]+" "+m.Source+", at "+m.Target)
	}
	if l.Run.Workspace == "rw" {
		lines = append(lines, "WRITABLE the project itself, with no patch to review")
	}
	return lines
}
