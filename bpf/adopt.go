package bpf

//go:generate go tool bpf2go -target bpfel -no-global-types -type source_key -type port_key -type admission -type addr adopt c/adopt.c -- -mcpu=v3 -Wall -Werror

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
)

// OwnMark is the SO_MARK of the sockets that pass the gate in an adopted namespace. Its workload must have neither
// CAP_NET_ADMIN nor CAP_NET_RAW, with which it could set that too.
const OwnMark = uint32(datapathMarkMARK_OWN)

// EngineResolver is where Docker's resolver listens in a container. The hooks take its port 53 over, and refuse the rest.
var EngineResolver = netip.AddrFrom4([4]byte{127, 0, 0, 11})

// Adopted puts the gate on the links of a network namespace that another engine has made.
type Adopted struct {
	datapath  *Datapath
	objects   adoptObjects
	sources   map[adoptSourceKey]adoptAdmission
	published map[adoptPortKey]uint8
	revoked   map[adoptSourceKey]uint8
}

// Adopt takes the place of AttachGate, for the namespace with this cookie (SO_NETNS_COOKIE). Nobody may connect in yet.
func (d *Datapath) Adopt(cookie uint64) (*Adopted, error) {
	spec, err := loadAdopt()
	if err != nil {
		return nil, err
	}
	a := &Adopted{datapath: d}
	if err := spec.LoadAndAssign(&a.objects, &ebpf.CollectionOptions{MapReplacements: d.sharedMaps()}); err != nil {
		return nil, explainLoad(err)
	}
	if err := d.objects.HomeV1.Put(uint32(0), &datapathHome{Cookie: cookie, Adopted: 1}); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

// Close releases our handles. What is attached goes on enforcing.
func (a *Adopted) Close() error { return a.objects.Close() }

// AttachGate attaches the gate to one of the namespace's links, for as long as that exists. It replaces an earlier one.
func (a *Adopted) AttachGate(inside *netlink.Handle, ifindex int) error {
	gate := &a.datapath.objects
	return attachToLink(inside, ifindex, []*ebpf.Program{a.objects.AdoptedIn, gate.GateIn}, []*ebpf.Program{a.objects.AdoptedOut, gate.GateOut})
}

// Port is a port of the workload's. Number zero stands for all.
type Port struct {
	Number   uint16
	Protocol Protocol
}

// Admission says who may connect in. Named and Strangers must not overlap.
type Admission struct {
	Named     []netip.Prefix // to any port
	Strangers []netip.Prefix // to none
	Published []Port         // are for everybody else
}

// Admit replaces the admission. Connections that are open stay so, unless Revoke names their source.
func (a *Adopted) Admit(admission Admission) error {
	sources, published := map[adoptSourceKey]adoptAdmission{}, map[adoptPortKey]uint8{}
	for verdict, prefixes := range map[adoptAdmission][]netip.Prefix{
		adoptAdmissionADMIT_ALL: admission.Named, adoptAdmissionADMIT_NONE: admission.Strangers,
	} {
		for _, p := range prefixes {
			sources[sourceKey(p)] = verdict
		}
	}
	for _, port := range admission.Published {
		published[adoptPortKey{Port: port.Number, Proto: uint8(port.Protocol)}] = 1
	}
	if err := errors.Join(replaceEntries(a.objects.SourcesV1, &a.sources, sources), replaceEntries(a.objects.PublishedV1, &a.published, published)); err != nil {
		return fmt.Errorf("tell BPF who may connect in: %w", err)
	}
	return nil
}

func sourceKey(p netip.Prefix) adoptSourceKey {
	return adoptSourceKey{Bits: uint32(128 - p.Addr().BitLen() + p.Bits()), Addr: adoptAddr{Bytes: p.Addr().As16()}}
}

// Revoke replaces the sources whose open connections must still be admitted. Any other connection of theirs is reset
// when the workload next sends on it.
func (a *Adopted) Revoke(sources []netip.Prefix) error {
	const most = 2000 // the map holds the old and the new ones at once
	if len(sources) > most {
		sources = []netip.Prefix{everywhere}
	}
	revoked := map[adoptSourceKey]uint8{}
	for _, p := range sources {
		revoked[sourceKey(p)] = 1
	}
	if err := replaceEntries(a.objects.RevokedV1, &a.revoked, revoked); err != nil {
		return fmt.Errorf("tell BPF whose connections to cut: %w", err)
	}
	return nil
}

// everywhere includes IPv4, which the maps hold v4-mapped.
var everywhere = netip.PrefixFrom(netip.IPv6Unspecified(), 0)

// replaceEntries leaves in have what the map holds, so that the next call repeats a change that has failed.
func replaceEntries[Key, Value comparable](m *ebpf.Map, have *map[Key]Value, want map[Key]Value) (err error) {
	if *have == nil {
		*have = map[Key]Value{}
	}
	succeeded := func(failure error) bool { err = errors.Join(err, failure); return failure == nil }
	for key, value := range want {
		if old, ok := (*have)[key]; (!ok || old != value) && succeeded(m.Put(&key, &value)) {
			(*have)[key] = value
		}
	}
	for key := range *have {
		if _, ok := want[key]; !ok && succeeded(remove(m, &key)) {
			delete(*have, key)
		}
	}
	return err
}

// ForgetCallers closes the way back to those who have sent no datagram since before.
func (a *Adopted) ForgetCallers(before time.Time) error {
	boot, callers := bootTime(), a.datapath.objects.CallersV1
	return each(callers, func(key *datapathFlowKey, last *uint64) {
		if boot.Add(time.Duration(*last)).Before(before) {
			_ = callers.Delete(key) // the next sweep tries again
		}
	})
}
