package bpf

//go:generate go tool bpf2go -target bpfel -no-global-types -type links -type addr forward c/forward.c -- -mcpu=v3 -Wall -Werror

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
)

// Forwarding describes a namespace that lies between a workload with a network stack of its own and the gate.
//
// Every address but Addrs must be local there, and the resolver must listen on port 53 of all of them. The relay listens
// on RelayPort of the loopback. Both ends of both links must have the same MAC address.
type Forwarding struct {
	Namespace    *netlink.Handle
	Inner, Outer int          // the indexes of the links towards the workload and towards the gate
	Addrs        []netip.Addr // the workload's
	// Cgroup is the cgroup v2 directory of the workload's processes, or empty if they run on another kernel.
	Cgroup string
}

// Forward takes the place of AttachHooks. Its programs last as long as the links and the cgroup.
func (d *Datapath) Forward(f Forwarding) error {
	spec, err := loadForward()
	if err != nil {
		return err
	}
	var objects forwardObjects
	if err := spec.LoadAndAssign(&objects, &ebpf.CollectionOptions{MapReplacements: d.sharedMaps()}); err != nil {
		return explainLoad(err)
	}
	defer objects.Close()
	links := forwardLinks{Inner: uint32(f.Inner), Outer: uint32(f.Outer)}
	for _, addr := range f.Addrs {
		if addr.Is4() {
			links.Own4.Bytes = addr.As16()
		} else {
			links.Own6.Bytes = addr.As16()
		}
	}
	if err := objects.LinksV1.Put(uint32(0), &links); err != nil {
		return fmt.Errorf("describe the links to BPF: %w", err)
	}
	err = errors.Join(attachToLink(f.Namespace, f.Inner, []*ebpf.Program{objects.FromInner}, nil),
		attachToLink(f.Namespace, f.Outer, []*ebpf.Program{objects.FromOuter}, nil))
	if err != nil || f.Cgroup == "" {
		return err
	}
	return attachToCgroup(f.Cgroup, map[ebpf.AttachType]*ebpf.Program{
		ebpf.AttachCGroupInetSockCreate: objects.NoteMaker, ebpf.AttachCGroupInetEgress: objects.NoteSender,
	})
}

// sharedMaps returns the maps of c/maps.h, for another object.
func (d *Datapath) sharedMaps() map[string]*ebpf.Map {
	o := &d.objects
	return map[string]*ebpf.Map{
		"grants_v1": o.GrantsV1, "names_v1": o.NamesV1, "ranges_v1": o.RangesV1, "flows_v1": o.FlowsV1, "owners_v1": o.OwnersV1,
		"hellos_v1": o.HellosV1, "callers_v1": o.CallersV1, "counters_v1": o.CountersV1, "asleep_v1": o.AsleepV1, "events_v1": o.EventsV1,
	}
}
