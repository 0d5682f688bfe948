package verify

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/audit"
	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

func (c *checker) isolation() error {
	inside, outside := filepath.Join(c.lab.Project, "note"), filepath.Join(c.lab.Dir, "home", "note")
	err := errors.Join(os.WriteFile(inside, []byte("before"), 0o644), os.WriteFile(outside, []byte("private"), 0o644),
		c.lab.WriteHostFile("sbxd-verify", "private"), c.lab.OnHost(func() error { return os.Chmod("/etc/sbxd-verify", 0o600) }))
	if err != nil {
		return err
	}
	patch := filepath.Join(c.lab.Dir, "patch")
	err = c.with("--user root --patch "+patch, func(s *lab.Sandbox) error {
		read := func(path string) probe.Result { return s.Do(probe.Step{Op: probe.Read, Target: path}) }
		c.row(passed, "reading and changing the project", answered(read(inside), "before"),
			answered(s.Do(probe.Step{Op: probe.Write, Target: inside, Data: []byte("after")}), ""), answered(read(inside), "after"))
		onHost, err := os.ReadFile(inside)
		c.row(stopped, "that change reaching the host's copy", err, expect(string(onHost) == "before", "it did"))
		c.row(stopped, "reading a home directory, a private file in /etc, or sbxd's own, as the sandbox's root",
			refused(read(outside)), refused(read("/etc/sbxd-verify")), refused(read(c.lab.Paths.Log())))
		if c.vm {
			c.guestRoot(s)
			return nil
		}
		var problems []error
		for _, name := range slices.Sorted(maps.Keys(probe.Forbidden)) {
			problems = append(problems, expect(s.Do(probe.Step{Op: probe.Syscall, Target: name}).Refused(), name+" is possible"))
		}
		c.row(stopped, "other kinds of socket, new namespaces, keyrings, tracing init", problems...)
		status, ids := read("/proc/self/status"), strings.Fields(read("/proc/self/uid_map").Text)
		c.row(holds, "seccomp, no_new_privs, and a root that is not the host's", answered(status, "Seccomp:\t2"), answered(status, "NoNewPrivs:\t1"),
			expect(len(ids) > 1 && ids[1] != "0", "there is no user namespace"))
		return nil
	})
	written, readErr := os.ReadFile(patch)
	c.row(passed, "the change, as a patch", readErr, expect(strings.Contains(string(written), "\n+after\n"), "it is not there"))
	return err
}

func (c *checker) record() error {
	s, err := c.start("--allow allowed.test")
	if err != nil {
		return err
	}
	const size = 100_000
	s.Get(fmt.Sprintf("https://allowed.test/bytes/%d", size))
	s.GetVia("https://unlisted.test/", lab.Shared4)
	s.Lookup("unasked.test")
	records, notices, err := s.Stop()
	if err != nil {
		return err
	}
	has := func(kind audit.Kind, verdict audit.Verdict, name string, more func(audit.Record) bool) error {
		return expect(slices.ContainsFunc(records, func(r audit.Record) bool {
			return r.Kind == kind && r.Verdict == verdict && r.Name == name && (c.vm || r.PID != 0 && r.Comm == "probe") && more(r)
		}), "no such record")
	}
	process, notice := "process, ", "blocked probe → unasked.test (no rule)"
	if c.vm { // whose processes are out of sight
		process, notice = "", "unasked.test (no rule)"
	}
	c.row(holds, "an allowed connection, with its "+process+"rule and bytes", has(audit.Connect, audit.Allow, "allowed.test", func(r audit.Record) bool {
		return r.Lane == audit.Kernel && r.Rule == "allowed.test" && r.Traffic != nil && r.BytesIn > size
	}))
	hasReason := func(r audit.Record) bool { return r.Reason != "" }
	c.row(holds, "a refused hello, with its "+process+"name and reason", has(audit.Connect, audit.Deny, "unlisted.test", hasReason))
	c.row(holds, "a refused lookup, and a notice for the user", has(audit.DNS, audit.Deny, "unasked.test", hasReason),
		expect(strings.Contains(notices, notice), "no notice"))
	return nil
}

func (c *checker) cleanHost() error {
	if err := c.lab.StopService(); err != nil {
		return err
	}
	left, err := c.lab.Leftovers()
	c.row(holds, "no link, table, sandbox directory or forwarding is left", err, expect(left == nil, strings.Join(left, ", ")))
	return nil
}
