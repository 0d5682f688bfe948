package dnsguard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

// rcodeError is a reply that is no answer, such as SERVFAIL.
type rcodeError int

func (e rcodeError) Error() string { return "answered " + dns.RcodeToString[int(e)] }

// ask puts a fresh question to each server in turn, for as many attempts as resolv.conf says, until one answers it.
func ask(ctx context.Context, config *config, name string, kind Type) (*dns.Msg, error) {
	exchanges := make([]exchange, len(config.servers))
	for i, server := range config.servers {
		query := new(dns.Msg).SetQuestion(dns.Fqdn(name), uint16(kind)).SetEdns0(udpSize, false)
		exchanges[i] = exchange{server: server, query: query, dialer: config.dialer}
		defer exchanges[i].close()
	}
	attempts, start := config.attempts, config.firstServer()
	if config.useTCP {
		attempts = 1
	}
	var first error
	for try := range attempts * len(exchanges) {
		index := (start + try) % len(exchanges)
		x := &exchanges[index]
		reply, err := x.attempt(ctx, config.useTCP, config.timeoutOf(index))
		if err == nil {
			return reply, nil
		}
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			err = failed.Err // without the addresses of the socket
		}
		if first == nil {
			first = fmt.Errorf("the host's resolver %s: %w", x.server.Addr(), err)
		}
	}
	return nil, first
}

// exchange is one question to one server.
type exchange struct {
	server netip.AddrPort
	dialer *net.Dialer // may be nil
	query  *dns.Msg
	udp    *dns.Conn // stays open between attempts, so that a late reply to an earlier one counts
}

func (x *exchange) close() {
	if x.udp != nil {
		x.udp.Close()
	}
}

func (x *exchange) attempt(ctx context.Context, useTCP bool, timeout time.Duration) (*dns.Msg, error) {
	send := x.overUDP
	if useTCP {
		send = x.overTCP
	}
	reply, err := send(ctx, timeout)
	if err == nil && reply.Rcode == dns.RcodeFormatError { // a server from before EDNS
		x.query.Extra = nil
		reply, err = send(ctx, timeout)
	}
	if !useTCP && reply != nil && reply.Truncated {
		reply, err = x.overTCP(ctx, timeout)
	}
	asked := x.query.Question[0]
	switch {
	case err != nil:
		return nil, err
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, rcodeError(reply.Rcode)
	case len(reply.Question) != 1, plain(reply.Question[0].Name) != plain(asked.Name),
		reply.Question[0].Qtype != asked.Qtype:
		return nil, errors.New("answered another question")
	}
	return reply, nil
}

func (x *exchange) overUDP(ctx context.Context, timeout time.Duration) (reply *dns.Msg, err error) {
	if x.udp == nil {
		x.udp, err = (&dns.Client{Dialer: x.dialer}).DialContext(ctx, x.server.String())
		if err != nil {
			return nil, err
		}
	}
	return roundTrip(ctx, x.udp, x.query, timeout)
}

// overTCP applies the timeout only to connecting. The C library then waits without end.
func (x *exchange) overTCP(ctx context.Context, timeout time.Duration) (*dns.Msg, error) {
	connecting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := dns.Client{Net: "tcp", Timeout: timeout, Dialer: x.dialer}
	conn, err := client.DialContext(connecting, x.server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return roundTrip(ctx, conn, x.query, maxTimeout)
}

func roundTrip(ctx context.Context, conn *dns.Conn, query *dns.Msg, timeout time.Duration) (*dns.Msg, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client := dns.Client{Timeout: timeout}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}
