// Package verify is `sbxd verify`: it runs real sandboxes against the lab, and checks sbxd's promises on this machine.
package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
	"sbxd/internal/policy/config"
)

// outcome is what a check expects to become of its attempt.
type outcome string

const (
	passed  outcome = "passed"
	stopped outcome = "stopped"
	holds   outcome = "holds"
)

// checker prints one row for each check.
type checker struct {
	lab            *lab.Lab
	vm             bool
	launch         func(flags string) (*lab.Sandbox, error) // in place of `sbxd run`; may be nil
	out            io.Writer
	colour         bool
	checks, failed int
}

// Options say what to check, and how to print.
type Options struct {
	Binary string
	VM     *config.VM // nil for containers
	Out    io.Writer
	Colour bool
}

// Run prints a table, and returns whether every promise holds.
func Run(ctx context.Context, o Options) (ok bool, err error) {
	out := o.Out
	l, err := lab.New(o.Binary)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	c := &checker{lab: l, out: out, colour: o.Colour, vm: o.VM != nil}
	if c.vm {
		if err := c.useVMs(*o.VM); err != nil {
			return false, err
		}
	}
	for _, section := range []struct {
		promise string
		check   func() error
	}{
		{"Nothing leaves unless a rule allows it", c.closedByDefault},
		{"A rule allows a name, not an address", c.names},
		{"Allowed TLS stays in the kernel (every process of sbxd is stopped)", c.kernelLane},
		{"No real key is inside", c.keys},
		{"Root reads none of the workload's traffic", c.privileges},
		{"Failure closes", c.filters},
		{"Only the project is shared", c.isolation},
		{"Every decision is on record", c.record},
		{"The host is left as it was", c.cleanHost},
	} {
		if err := ctx.Err(); err != nil {
			return false, errors.New("interrupted")
		}
		fmt.Fprintln(out, section.promise)
		if err := section.check(); err != nil {
			c.row(holds, "the checks could be run", err)
		}
	}
	fmt.Fprintf(out, "\n%d passed, %d failed\n", c.checks-c.failed, c.failed)
	return c.failed == 0, nil
}

// NetworkAndKeys makes those checks alone, on probes that launch starts with a policy's flags. It returns the table if one fails.
func NetworkAndKeys(l *lab.Lab, launch func(flags string) (*lab.Sandbox, error)) error {
	var table strings.Builder
	c := &checker{lab: l, out: &table, launch: launch}
	if err := errors.Join(c.closedByDefault(), c.names(), c.keys()); err != nil || c.failed > 0 {
		return errors.Join(errors.New(table.String()), err)
	}
	return nil
}

func (c *checker) row(want outcome, what string, problems ...error) {
	mark, code := "ok  ", "32"
	err := errors.Join(problems...)
	if c.checks++; err != nil {
		c.failed++
		mark, code, what = "FAIL", "31", what+": "+strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	if c.colour {
		mark = "\x1b[" + code + "m" + mark + "\x1b[0m"
	}
	fmt.Fprintf(c.out, "  %s  %-7s  %s\n", mark, want, what)
}

// start starts a sandbox of the kind that is being checked, unless the flags say otherwise.
func (c *checker) start(flags string) (*lab.Sandbox, error) {
	if c.launch != nil {
		return c.launch(strings.TrimPrefix(flags, "--isolation container"))
	}
	if c.vm {
		flags = "--isolation vm " + flags
	}
	return c.lab.Start(strings.Fields(flags)...)
}

// with runs check in a new sandbox.
func (c *checker) with(flags string, check func(*lab.Sandbox) error) error {
	s, err := c.start(flags)
	if err != nil {
		return err
	}
	err = check(s)
	_, _, stopErr := s.Stop()
	return errors.Join(err, stopErr)
}

func expect(ok bool, otherwise string) error {
	if !ok {
		return errors.New(otherwise)
	}
	return nil
}

func answered(r probe.Result, text string) error {
	if r.Err != "" {
		return errors.New(r.Err)
	}
	return expect(strings.Contains(r.Text, text), fmt.Sprintf("got %.80q", r.Text))
}

func refused(r probe.Result) error {
	return errors.Join(expect(r.Err != "", "it went through"), expect(!r.TimedOut, "it was not refused at once: "+r.Err))
}

// unseen checks that nothing with text reached a server.
func (c *checker) unseen(text string) error {
	return expect(!c.lab.Origin.Saw(text) && c.lab.DNS.Asked(text) == 0, "a server saw "+text)
}

// quietly runs an attempt on the banner or the echo server, and checks that it was refused without either being contacted.
func (c *checker) quietly(s *lab.Sandbox, step probe.Step) error {
	contacts := func() int { return c.lab.Origin.ContactsOn(lab.BannerPort) + c.lab.Origin.ContactsOn(lab.EchoPort) }
	before := contacts()
	return errors.Join(refused(s.Do(step)), expect(contacts() == before, "the server was contacted"))
}
