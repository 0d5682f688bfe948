package lab

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/audit"
	"sbxd/internal/lab/probe"
	"sbxd/internal/sys/lazy"
)

// Sandbox is a running sandbox with a probe in it.
type Sandbox struct {
	Name, ID string
	Client   *Cmd

	lab       *Lab
	auditFile string
	steps     io.WriteCloser
	results   *json.Decoder
	stderr    bytes.Buffer
	wait      func() error // in place of Client.Wait
}

// Start runs a probe with these flags of `sbxd run`.
func (l *Lab) Start(flags ...string) (s *Sandbox, err error) {
	s = &Sandbox{Name: "lab-" + strings.ToLower(rand.Text()[:8]), lab: l}
	s.auditFile = filepath.Join(l.Dir, s.Name+".jsonl")
	s.Client = l.Sbxd(slices.Concat([]string{"run", "--name", s.Name, "--audit", s.auditFile}, flags, []string{"--", l.ProbePath(), probe.Command})...)
	s.Client.Stderr = &s.stderr
	if s.steps, err = s.Client.StdinPipe(); err != nil {
		return nil, err
	}
	results, err := s.Client.StdoutPipe()
	if err != nil {
		return nil, err
	}
	s.results = json.NewDecoder(results)
	if err := s.Client.Start(); err != nil {
		return nil, err
	}
	if r := s.Do(probe.Step{Op: probe.Getenv}); r.Err != "" {
		_, _, err := s.Stop()
		return nil, fmt.Errorf("the sandbox did not start: %w", err)
	}
	s.ID, err = os.Readlink(l.Paths.NameLink(0, s.Name))
	return s, err
}

// Connect returns a probe that the caller has started in some other way. Its Stop returns no records.
func (l *Lab) Connect(name string, steps io.WriteCloser, results io.Reader, wait func() error) *Sandbox {
	return &Sandbox{Name: name, lab: l, steps: steps, results: json.NewDecoder(results), wait: wait}
}

// Send gives the probe steps, without waiting for their results. It needs no process of sbxd's once it has begun them.
func (s *Sandbox) Send(steps ...probe.Step) {
	_ = json.NewEncoder(s.steps).Encode(steps) // Next reports a probe that has ended
}

// Next returns the result of the next step.
func (s *Sandbox) Next() (r probe.Result) {
	if err := s.results.Decode(&r); err != nil {
		return probe.Result{Err: "the probe has ended: " + err.Error(), TimedOut: true} // which is no refusal
	}
	return r
}

// Do runs one step.
func (s *Sandbox) Do(step probe.Step) probe.Result {
	s.Send(step)
	return s.Next()
}

// Get fetches url.
func (s *Sandbox) Get(url string) probe.Result { return s.Do(probe.Step{Op: probe.Get, Target: url}) }

// GetVia fetches url from an address, without a lookup.
func (s *Sandbox) GetVia(url string, via netip.Addr) probe.Result {
	return s.Do(probe.Step{Op: probe.Get, Target: url, Via: via.String()})
}

// Lookup asks for the IPv4 addresses of name.
func (s *Sandbox) Lookup(name string) probe.Result {
	return s.Do(probe.Step{Op: probe.Lookup, Target: name})
}

var ownAddress = lazy.Regexp(`\|-- ([\d.]+)\n\s+/32 host LOCAL`)

// Addr returns the sandbox's own IPv4 address.
func (s *Sandbox) Addr() (netip.Addr, error) {
	for _, m := range ownAddress().FindAllStringSubmatch(s.Do(probe.Step{Op: probe.Read, Target: "/proc/net/fib_trie"}).Text, -1) {
		if addr, err := netip.ParseAddr(m[1]); err == nil && !addr.IsLoopback() {
			return addr, nil
		}
	}
	return netip.Addr{}, errors.New("the sandbox has no address")
}

// Change runs `sbxd allow` or `sbxd deny` on the sandbox.
func (s *Sandbox) Change(command string, rules ...string) error {
	_, err := s.lab.Sbxd(append([]string{command, s.Name}, rules...)...).Output()
	return err
}

// Stop ends the probe, and returns the audit and what sbxd printed.
func (s *Sandbox) Stop() (records []audit.Record, notices string, err error) {
	s.steps.Close()
	if s.wait != nil {
		return nil, "", s.wait()
	}
	if err := s.Client.Wait(); err != nil {
		return nil, s.stderr.String(), fmt.Errorf("%w: %s", err, bytes.TrimSpace(s.stderr.Bytes()))
	}
	records, err = ReadAudit(s.auditFile)
	return records, s.stderr.String(), err
}

// ReadAudit reads a file that --audit wrote.
func ReadAudit(path string) (records []audit.Record, err error) {
	data, err := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		var r audit.Record
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, err
}
