package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// DNS is a recursive resolver. Any name under .test is at Shared4 and Shared6 until Set says otherwise.
type DNS struct {
	servers []*dns.Server

	mu        sync.Mutex
	records   map[string][]dns.RR
	questions []*dns.Msg
}

// ServeDNS starts a resolver in the calling thread's network namespace.
func ServeDNS(at netip.AddrPort) (*DNS, error) {
	packets, err1 := net.ListenPacket("udp", at.String())
	streams, err2 := net.Listen("tcp", at.String())
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	d := &DNS{records: map[string][]dns.RR{}, servers: []*dns.Server{{PacketConn: packets}, {Listener: streams}}}
	for _, server := range d.servers {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = dns.HandlerFunc(d.answer), func() { close(started) }
		go server.ActivateAndServe() //nolint:errcheck // It ends only when it is shut down.
		<-started
	}
	return d, nil
}

// Close stops a resolver from ServeDNS.
func (d *DNS) Close() error { return errors.Join(d.servers[0].Shutdown(), d.servers[1].Shutdown()) }

// Set gives name records such as "60 A 192.0.2.7". One that starts with an owner is volunteered with them.
// With none, the name does not exist.
func (d *DNS) Set(name string, records ...string) {
	parsed := []dns.RR{}
	for _, text := range records {
		if text[0] >= '0' && text[0] <= '9' {
			text = name + ". " + text
		}
		record, err := dns.NewRR(text)
		if err != nil {
			panic(fmt.Sprintf("bad record %q: %v", text, err))
		}
		parsed = append(parsed, record)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[name+"."] = parsed
}

// Questions returns the messages received so far.
func (d *DNS) Questions() []*dns.Msg {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.questions)
}

// Asked counts the questions about name.
func (d *DNS) Asked(name string) int {
	return len(slices.DeleteFunc(d.Questions(), func(m *dns.Msg) bool { return !strings.EqualFold(m.Question[0].Name, name+".") }))
}

func (d *DNS) lookup(name string) []dns.RR {
	if records, ok := d.records[name]; ok || !strings.HasSuffix(name, ".test.") {
		return records
	}
	header := func(kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: 60}
	}
	return []dns.RR{&dns.A{Hdr: header(dns.TypeA), A: Shared4.AsSlice()}, &dns.AAAA{Hdr: header(dns.TypeAAAA), AAAA: Shared6.AsSlice()}}
}

func (d *DNS) answer(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetReply(query)
	q := query.Question[0]
	d.mu.Lock()
	d.questions = append(d.questions, query)
	const longestChain = 32
	for name := strings.ToLower(q.Name); name != "" && len(reply.Answer) < longestChain; {
		records := d.lookup(name)
		if name = ""; len(records) == 0 {
			reply.Rcode = dns.RcodeNameError
		}
		for _, record := range records {
			alias, isAlias := record.(*dns.CNAME)
			if isAlias {
				name = alias.Target
			}
			if isAlias || record.Header().Rrtype == q.Qtype {
				reply.Answer = append(reply.Answer, dns.Copy(record))
			}
		}
	}
	d.mu.Unlock()
	if _, udp := w.LocalAddr().(*net.UDPAddr); udp {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply) // the client asks again
}
