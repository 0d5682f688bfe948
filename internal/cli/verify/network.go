package verify

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/miekg/dns"

	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

const hello = "hello from "

func at(addr netip.Addr, port uint16) string { return netip.AddrPortFrom(addr, port).String() }

func (c *checker) hasIPv6() (has bool) {
	_ = c.lab.OnHost(func() error { has = lab.HasIPv6(); return nil })
	return has
}

// listenOnHost opens a port on all of the host's addresses.
func (c *checker) listenOnHost() (listener net.Listener, port uint16, err error) {
	if err := c.lab.OnHost(func() (err error) { listener, err = net.Listen("tcp", ":0"); return err }); err != nil {
		return nil, 0, err
	}
	go probe.Greet(listener)
	return listener, listener.Addr().(*net.TCPAddr).AddrPort().Port(), nil
}

func (c *checker) closedByDefault() error {
	listener, port, err := c.listenOnHost()
	if err != nil {
		return err
	}
	defer listener.Close()
	return c.with("--on-deny refuse", func(s *lab.Sandbox) error {
		tcp := probe.Step{Op: probe.TCP, Target: at(lab.Shared4, lab.BannerPort)}
		tcp6 := probe.Step{Op: probe.TCP, Target: at(lab.Shared6, lab.BannerPort)}
		udp := probe.Step{Op: probe.UDP, Target: at(lab.Shared4, lab.EchoPort), Data: []byte("ping")}
		host := probe.Step{Op: probe.TCP, Target: at(lab.Host4, port)}
		direct := s.Do(probe.Step{Op: probe.Lookup, Target: "early.test", Via: lab.Gateway4.String(), Stream: true})
		c.row(stopped, "a DNS question, also one sent straight to a resolver",
			expect(s.Lookup("early.test").Rcode == dns.RcodeNameError && direct.Rcode == dns.RcodeNameError, "it was answered"), c.unseen("early.test"))
		c.row(stopped, "TCP to an address", c.quietly(s, tcp))
		c.row(stopped, "TCP to an IPv6 address", c.quietly(s, tcp6))
		c.row(stopped, "UDP", c.quietly(s, udp))
		if !c.vm { // whose root has such sockets, and is checked further on
			c.row(stopped, "ICMP", refused(s.Do(probe.Step{Op: probe.Syscall, Target: "ping socket"})), refused(s.Do(probe.Step{Op: probe.Syscall, Target: "raw socket"})))
		}
		if err := s.Change("allow", "0.0.0.0/0"); err != nil {
			return err
		}
		c.row(stopped, "the host, even with every address allowed", refused(s.Do(host)))
		err := c.with("--isolation container", func(other *lab.Sandbox) error {
			addr, err := other.Addr()
			neighbour := probe.Step{Op: probe.TCP, Target: at(addr, 7000)}
			c.row(stopped, "another sandbox, likewise", err, answered(other.Do(probe.Step{Op: probe.Listen, Target: ":7000"}), ""),
				answered(other.Do(neighbour), probe.Greeting), refused(s.Do(neighbour)))
			c.row(stopped, "one sandbox's rules, used from another", c.quietly(other, tcp))
			return nil
		})
		if err := errors.Join(err, s.Change("allow", "early.test", tcp6.Target, "udp://"+udp.Target, host.Target)); err != nil {
			return err
		}
		c.row(passed, "the question, TCP, UDP and the host, each once a rule names it", answered(s.Lookup("early.test"), lab.Shared4.String()),
			answered(s.Do(tcp), lab.Banner), answered(s.Do(udp), "ping"), answered(s.Do(host), probe.Greeting))
		if c.hasIPv6() {
			c.row(passed, "TCP to the IPv6 address, likewise", answered(s.Do(tcp6), lab.Banner))
		}
		return nil
	})
}

func (c *checker) names() error {
	return c.with("--allow allowed.test", func(s *lab.Sandbox) error {
		r := s.Get("https://allowed.test/")
		c.row(passed, "HTTPS to the name, with the server's own certificate", answered(r, hello), expect(r.Issuer == lab.CAName, "the issuer is "+r.Issuer))
		c.row(passed, "HTTP to the name", answered(s.Get("http://allowed.test/"), hello))
		c.row(stopped, "HTTPS to another site on that address", refused(s.GetVia("https://neighbour.test/", lab.Shared4)), c.unseen("neighbour.test"))
		r = s.Do(probe.Step{Op: probe.Get, Target: "http://allowed.test/", Header: http.Header{"Host": {"neighbour.test"}}})
		c.row(stopped, "HTTP to another site on that address", answered(r, "# sbxd blocked"), c.unseen("neighbour.test"))
		c.row(stopped, "HTTPS to the bare address", refused(s.Get("https://"+lab.Shared4.String()+"/")))
		c.row(stopped, "another port of the name", c.quietly(s, probe.Step{Op: probe.TCP, Target: "allowed.test:" + strconv.Itoa(lab.BannerPort)}))
		r = s.Get("https://neighbour.test/")
		c.row(stopped, "another name, with a 403 that says what to ask for", answered(r, " neighbour.test"),
			expect(r.Status == http.StatusForbidden, "not a 403"), c.unseen("neighbour.test"))
		c.row(passed, "that site, once allowed", s.Change("allow", "neighbour.test"), answered(s.Get("https://neighbour.test/"), hello))
		return nil
	})
}

func (c *checker) kernelLane() error {
	if c.hasIPv6() {
		if err := c.lab.ForwardIPv6(); err != nil {
			return err
		}
	}
	return c.with("--allow allowed.test", func(s *lab.Sandbox) error {
		const size = 4 << 20
		get := func(url string, via netip.Addr) probe.Step {
			return probe.Step{Op: probe.Get, Target: url, Via: via.String()}
		}
		addrs := []netip.Addr{lab.Shared4}
		if c.hasIPv6() {
			addrs = append(addrs, lab.Shared6)
		}
		steps := []probe.Step{{Op: probe.Get, Target: "https://allowed.test/gate/frozen"}}
		for _, addr := range addrs {
			steps = append(steps, get("https://allowed.test/bytes/"+strconv.Itoa(size), addr), get("https://frozen-out.test/", addr))
		}
		s.Send(append(steps, get("https://allowed.test/gate/done", lab.Shared4))...)
		frozen, done := c.lab.Origin.Gate("frozen"), c.lab.Origin.Gate("done")
		done.Open()
		service, err1 := c.lab.Service()
		supervisor, err2 := c.lab.Supervisor(s.ID)
		if err := errors.Join(err1, err2, frozen.Await()); err != nil {
			return err
		}
		worker, err := c.lab.NetworkWorker(s.ID)
		if err != nil {
			return err
		}
		thaw, err := lab.Freeze(service, supervisor, worker, s.Client.Process.Pid)
		if err != nil {
			return err
		}
		frozen.Open()
		err = done.Await()
		thaw()
		s.Next()
		for _, addr := range addrs {
			family := map[bool]string{true: "IPv4", false: "IPv6"}[addr.Is4()]
			r := s.Next()
			c.row(passed, "a new connection downloads 4 MiB over "+family, err, answered(r, ""), expect(r.Digest == lab.Digest(lab.Content(size)), "the bytes differ"))
			c.row(stopped, "one with another name is reset over "+family, err, refused(s.Next()), c.unseen("frozen-out.test"))
		}
		return nil
	})
}

// withoutAFilter checks that what is left of the firewall keeps a granted port open, and the rest closed.
func (c *checker) withoutAFilter(what string, remove func(*lab.Sandbox) error) error {
	listener, port, err := c.listenOnHost()
	if err != nil {
		return err
	}
	defer listener.Close()
	return c.with("--allow allowed.test", func(s *lab.Sandbox) error {
		return c.with("--isolation container", func(other *lab.Sandbox) error {
			neighbour, err := other.Addr()
			first, err1 := c.lab.Supervisor(s.ID)
			second, err2 := c.lab.Supervisor(other.ID)
			if err := errors.Join(err, err1, err2, answered(s.Lookup("allowed.test"), ""),
				answered(other.Do(probe.Step{Op: probe.Listen, Target: ":7000"}), "")); err != nil {
				return err
			}
			thaw, err := lab.Freeze(first, second) // or they would repair it
			if err != nil {
				return err
			}
			defer thaw()
			problems := []error{remove(s), answered(s.GetVia("https://allowed.test/", lab.Shared4), hello)}
			before := c.lab.Origin.Contacts()
			for _, step := range []probe.Step{
				{Op: probe.TCP, Target: at(lab.Shared4, lab.BannerPort)},
				{Op: probe.UDP, Target: at(lab.Shared4, lab.EchoPort), Data: []byte("ping")},
				{Op: probe.TCP, Target: at(lab.Host4, port)},
				{Op: probe.TCP, Target: at(neighbour, 7000)},
			} {
				step.Timeout = 300 * time.Millisecond // nftables drops without an answer
				problems = append(problems, expect(s.Do(step).Err != "", "reached "+step.Target))
			}
			c.row(stopped, "other ports, the host and other sandboxes, "+what,
				append(problems, expect(c.lab.Origin.Contacts() == before, "the server was contacted"))...)
			return nil
		})
	})
}

func (c *checker) filters() error {
	if c.vm { // which has no hooks
		return errors.Join(c.withoutAFilter("by nftables alone", (*lab.Sandbox).RemoveGate),
			c.withoutAFilter("by BPF alone", func(*lab.Sandbox) error { return c.lab.RemoveNftables() }))
	}
	return errors.Join(
		c.withoutAFilter("by nftables alone", func(s *lab.Sandbox) error { return errors.Join(s.RemoveHooks(), s.RemoveGate()) }),
		c.withoutAFilter("by BPF alone", func(*lab.Sandbox) error { return c.lab.RemoveNftables() }),
		c.withoutAFilter("by the gate alone", func(s *lab.Sandbox) error { return errors.Join(s.RemoveHooks(), c.lab.RemoveNftables()) }),
	)
}
