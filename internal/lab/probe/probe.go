// Package probe is a workload that does as it is told, and reports what happened.
// It runs inside sandboxes, so that `sbxd verify` needs no other program.
package probe

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"time"
)

// Command is the argument with which the binary becomes a probe.
const Command = "__probe"

// Op is something that a probe can do.
type Op string

// The operations, with the meaning of their Target.
const (
	Lookup   Op = "lookup"   // a name
	Get      Op = "get"      // a URL
	TCP      Op = "tcp"      // host:port; sends Data, if any, and reads what comes first
	UDP      Op = "udp"      // the same
	FastOpen Op = "fastopen" // an IPv4 address:port, reached through an IPv6 socket with Data in the first call
	Ping     Op = "ping"     // an IPv4 address, through a raw socket
	Listen   Op = "listen"   // address:port; greets every client
	Read     Op = "read"     // a file
	Write    Op = "write"    // a file, which gets Data
	Getenv   Op = "getenv"   // a variable
	Syscall  Op = "syscall"  // a key of Forbidden
	Search   Op = "search"   // the files and the memory that can be read below Target, for the text that Data Disguises
)

// Step is one thing to do.
type Step struct {
	Op      Op
	Target  string
	Via     string        `json:",omitempty"` // the address to dial in place of the URL's host, or the DNS server
	Type    uint16        `json:",omitempty"` // of a lookup; A by default
	Stream  bool          `json:",omitempty"` // look up over TCP
	NoEDNS  bool          `json:",omitempty"`
	Method  string        `json:",omitempty"`
	Header  http.Header   `json:",omitempty"` // Host included
	Data    []byte        `json:",omitempty"`
	Timeout time.Duration `json:",omitempty"`
}

// Result is what came of a step.
type Result struct {
	Err      string
	TimedOut bool
	Text     string // a body, unless it is over 64 KiB; for a lookup, the reply as dig prints it

	Rcode     int
	Truncated bool
	Addrs     []netip.Addr

	Status int
	Header http.Header
	Size   int64
	Digest string // SHA-256 of the body
	Issuer string // of the server's certificate
	Peer   string // as getpeername has it
}

// Refused reports whether the step failed without having to wait.
func (r Result) Refused() bool { return r.Err != "" && !r.TimedOut }

// Main reads lines, each a list of Steps, and writes a Result for each step.
func Main(in io.Reader, out io.Writer) error {
	for steps := json.NewDecoder(bufio.NewReader(in)); steps.More(); {
		var batch []Step
		if err := steps.Decode(&batch); err != nil {
			return err
		}
		for _, step := range batch {
			if err := json.NewEncoder(out).Encode(step.run()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s Step) run() (r Result) {
	if s.Timeout == 0 {
		s.Timeout = time.Minute
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	defer cancel()
	if err := s.do(ctx, &r); err != nil {
		r.Err, r.TimedOut = err.Error(), ctx.Err() != nil || os.IsTimeout(err)
	}
	return r
}

func (s Step) do(ctx context.Context, r *Result) error {
	switch s.Op {
	case Lookup:
		return s.lookup(ctx, r)
	case Get:
		return s.get(ctx, r)
	case TCP, UDP:
		return s.talk(ctx, r)
	case Ping:
		s.Op, s.Data = "ip4:1", []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0} // an echo request
		return s.talk(ctx, r)
	case FastOpen:
		return s.fastOpen(r)
	case Listen:
		return s.listen()
	case Read:
		data, err := os.ReadFile(s.Target)
		r.Text = string(data)
		return err
	case Write:
		return os.WriteFile(s.Target, s.Data, 0o644)
	case Getenv:
		r.Text = os.Getenv(s.Target)
		return nil
	case Syscall:
		return Forbidden[s.Target]()
	case Search:
		return s.search(r)
	}
	return fmt.Errorf("unknown operation %q", s.Op)
}
