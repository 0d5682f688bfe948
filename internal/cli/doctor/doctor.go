// Package doctor is `sbxd doctor`: it says whether sandboxes can run on this host, in which lane, and what to do if not.
//
// It changes nothing. Root's trials are made in a network namespace of their own; any other user gets what can be read.
package doctor

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"sbxd/internal/policy/config"
	"sbxd/internal/sys/install"
)

// Status is how a check came out.
type Status string

// Only Fail keeps sandboxes from running.
const (
	OK      Status = "ok"
	Warn    Status = "warn"
	Fail    Status = "fail"
	Unknown Status = "unknown"
)

// Finding is the result of one check. Unless it is OK, it has a remedy.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// Lane is the way that one address family's allowed connections will take.
type Lane struct {
	Lane   string `json:"lane"` // kernel, relay, none or unknown
	Reason string `json:"reason"`
}

// Report is what --json prints.
type Report struct {
	V        int       `json:"v"`
	OK       bool      `json:"ok"`
	IPv4     Lane      `json:"ipv4"`
	IPv6     Lane      `json:"ipv6"`
	Findings []Finding `json:"findings"`
}

type exam struct {
	Report
	files fs.FS // the host's
	root  bool
	paths install.Paths
	admin config.Config
}

// Examine checks the host for the installation at paths.
func Examine(paths install.Paths) Report {
	e := &exam{files: os.DirFS("/"), root: os.Geteuid() == 0, paths: paths}
	for _, check := range []func(){
		e.kernel, e.features, e.cgroups, e.userNamespaces, e.securityModules, e.filesystems, e.service, e.settings, e.resolver, e.network,
		e.virtualMachines,
	} {
		check()
	}
	e.V, e.OK = 1, !slices.ContainsFunc(e.Findings, func(f Finding) bool { return f.Status == Fail })
	return e.Report
}

const askRoot = "run `sudo sbxd doctor`"

func (e *exam) note(check string, status Status, detail, remedy string) {
	e.Findings = append(e.Findings, Finding{check, status, detail, remedy})
}

// failed notes an error of ours, which ends in its remedy if it has one.
func (e *exam) failed(check string, err error, otherwise string) {
	text := strings.ReplaceAll(err.Error(), "\n", " ")
	if i := strings.LastIndex(text, "; "); i >= 0 {
		text, otherwise = text[:i], text[i+2:]
	}
	e.note(check, Fail, text, otherwise)
}

// read returns the text of a file, which is empty if it cannot be read.
func (e *exam) read(path string) string {
	data, _ := fs.ReadFile(e.files, path[1:])
	return strings.TrimSpace(string(data))
}

// Print writes the report for a person.
func (r Report) Print(out io.Writer, colour bool) {
	for _, f := range r.Findings {
		mark := fmt.Sprintf("%-4s", map[Status]string{OK: "ok", Warn: "warn", Fail: "FAIL", Unknown: "?"}[f.Status])
		if colour {
			mark = "\x1b[" + map[Status]string{OK: "32", Warn: "33", Fail: "31", Unknown: "33"}[f.Status] + "m" + mark + "\x1b[0m"
		}
		fmt.Fprintf(out, "%s  %-16s %s\n", mark, f.Check, f.Detail)
		if f.Remedy != "" {
			fmt.Fprintf(out, "%22s → %s\n", "", f.Remedy)
		}
	}
	fmt.Fprintf(out, "\nLane for IPv4: %s (%s)\nLane for IPv6: %s (%s)\n", r.IPv4.Lane, r.IPv4.Reason, r.IPv6.Lane, r.IPv6.Reason)
	if !r.OK {
		fmt.Fprintln(out, "\nSandboxes will not work until what failed is fixed.")
	}
}
