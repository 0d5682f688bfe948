package bpf

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
)

// Lane says how the kernel treats traffic to an endpoint.
type Lane uint32

// The lanes. TLS, Opaque and Any stay in the kernel.
const (
	Closed = Lane(datapathLaneLANE_CLOSED)
	TLS    = Lane(datapathLaneLANE_TLS)    // the client must open with a hello that carries a name from AddName
	Opaque = Lane(datapathLaneLANE_OPAQUE) // the same if it opens with a hello; anything else passes
	Any    = Lane(datapathLaneLANE_ANY)    // nothing is read; the only lane for UDP
	Relay  = Lane(datapathLaneLANE_RELAY)  // steered to RelayPort
	Local  = Lane(datapathLaneLANE_LOCAL)  // the sandbox's own address
)

// InKernel reports whether the lane's packets cross the veth.
func (l Lane) InKernel() bool { return l == TLS || l == Opaque || l == Any }

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols that can be granted.
const (
	TCP Protocol = 6
	UDP Protocol = 17
)

// Endpoint is a port on an address. IPv4 addresses are never v4-mapped.
type Endpoint struct {
	netip.AddrPort
	Protocol Protocol
}

func (e Endpoint) key() datapathEndpoint {
	return datapathEndpoint{Addr: datapathAddr{Bytes: e.Addr().As16()}, Port: e.Port(), Proto: uint8(e.Protocol)}
}

func (e datapathEndpoint) decode() Endpoint {
	return Endpoint{netip.AddrPortFrom(netip.AddrFrom16(e.Addr.Bytes).Unmap(), e.Port), Protocol(e.Proto)}
}

// Range gives a lane to a block of addresses. A range for one port comes before one for every port.
type Range struct {
	Prefix   netip.Prefix
	Protocol Protocol
	Port     uint16 // zero for every port
	Lane     Lane
}

// SetLane decides new connections to e. With Closed, they are left to the ranges.
func (d *Datapath) SetLane(e Endpoint, lane Lane) error {
	key := e.key()
	if lane == Closed {
		return remove(d.objects.GrantsV1, &key)
	}
	if err := d.objects.GrantsV1.Put(&key, uint32(lane)); err != nil {
		return fmt.Errorf("grant %s: %w", e, err)
	}
	return nil
}

func siteKey(e Endpoint, name string) *datapathSite {
	site := &datapathSite{Endpoint: e.key()}
	for i := range min(len(name), len(site.Name)) {
		site.Name[i] = int8(name[i])
	}
	return site
}

// AddName lets hellos that carry name, given in lower case, through to e.
func (d *Datapath) AddName(e Endpoint, name string) error {
	if err := d.objects.NamesV1.Put(siteKey(e, name), uint8(1)); err != nil {
		return fmt.Errorf("grant %s at %s: %w", name, e, err)
	}
	return nil
}

// RemoveName undoes AddName.
func (d *Datapath) RemoveName(e Endpoint, name string) error {
	return remove(d.objects.NamesV1, siteKey(e, name))
}

// SetRanges replaces the ranges. While it works, nothing is open that neither the old nor the new ranges open.
func (d *Datapath) SetRanges(ranges []Range) error {
	want := make(map[datapathRangeKey]Lane, len(ranges))
	for _, r := range ranges {
		const portAndProtocol = 32
		bits := portAndProtocol + 128 - r.Prefix.Addr().BitLen() + r.Prefix.Bits()
		addr := datapathAddr{Bytes: r.Prefix.Addr().As16()}
		want[datapathRangeKey{Bits: uint32(bits), Port: r.Port, Proto: uint8(r.Protocol), Addr: addr}] = r.Lane
	}
	return errors.Join(d.putRanges(want, true), d.dropRanges(want, false), d.putRanges(want, false), d.dropRanges(want, true))
}

func (d *Datapath) putRanges(want map[datapathRangeKey]Lane, closed bool) error {
	for key, lane := range want {
		if have, ok := d.ranges[key]; (lane == Closed) != closed || ok && have == lane {
			continue
		}
		if err := d.objects.RangesV1.Put(&key, uint32(lane)); err != nil {
			return fmt.Errorf("add an address range: %w", err)
		}
		d.ranges[key] = lane
	}
	return nil
}

func (d *Datapath) dropRanges(want map[datapathRangeKey]Lane, closed bool) error {
	for key, lane := range d.ranges {
		if _, ok := want[key]; ok || (lane == Closed) != closed {
			continue
		}
		if err := remove(d.objects.RangesV1, &key); err != nil {
			return err
		}
		delete(d.ranges, key)
	}
	return nil
}

func remove[Key comparable](m *ebpf.Map, key *Key) error {
	if err := m.Delete(key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return fmt.Errorf("delete from %s: %w", m, err)
	}
	return nil
}
