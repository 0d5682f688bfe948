package bpf

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// AttachHooks attaches the hooks to the cgroup v2 directory at path.
//
// They are attached without bpf_link on purpose. A link ends with the process that holds it, which would free a
// workload that outlives us by a moment; these last as long as the cgroup.
func (d *Datapath) AttachHooks(path string) error {
	o := &d.objects
	return attachToCgroup(path, map[ebpf.AttachType]*ebpf.Program{
		ebpf.AttachCGroupInet4Connect:     o.Connect4,
		ebpf.AttachCGroupInet6Connect:     o.Connect6,
		ebpf.AttachCGroupUDP4Sendmsg:      o.Sendmsg4,
		ebpf.AttachCGroupUDP6Sendmsg:      o.Sendmsg6,
		ebpf.AttachCGroupUDP4Recvmsg:      o.Recvmsg4,
		ebpf.AttachCGroupUDP6Recvmsg:      o.Recvmsg6,
		ebpf.AttachCgroupInet4GetPeername: o.Getpeername4,
		ebpf.AttachCgroupInet6GetPeername: o.Getpeername6,
		ebpf.AttachCGroupInetEgress:       o.Announce,
		ebpf.AttachCGroupInetSockCreate:   o.SockCreate,
		ebpf.AttachCgroupInetSockRelease:  o.SockRelease,
	})
}

// SetHome has the hooks leave alone the sockets of any network namespace but the one with this cookie (SO_NETNS_COOKIE).
// No link may lead out of such a namespace.
func (d *Datapath) SetHome(cookie uint64) error { return d.objects.HomeV1.Put(uint32(0), cookie) }

func attachToCgroup(path string, programs map[ebpf.AttachType]*ebpf.Program) error {
	dir, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("open the cgroup: %w", err)
	}
	defer dir.Close()
	for point, program := range programs {
		err := link.RawAttachProgram(link.RawAttachProgramOptions{
			Target: int(dir.Fd()), Program: program, Attach: point, Flags: unix.BPF_F_ALLOW_MULTI,
		})
		if err != nil {
			return fmt.Errorf("attach the %s hook: %w", point, err)
		}
	}
	return nil
}

// AttachGate attaches the gate to the host's end of a veth, for as long as that link exists.
// Both ends must have the same MAC address, since the gate sends resets back in the frames they answer.
func (d *Datapath) AttachGate(host *netlink.Handle, ifindex int) error {
	return attachToLink(host, ifindex, d.objects.GateOut, d.objects.GateIn)
}

// attachToLink leaves out a program that is nil.
func attachToLink(host *netlink.Handle, ifindex int, ingress, egress *ebpf.Program) error {
	err := host.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if err != nil {
		return explainTC(err, "the clsact qdisc (module sch_ingress, CONFIG_NET_SCH_INGRESS)")
	}
	for parent, program := range map[uint32]*ebpf.Program{netlink.HANDLE_MIN_INGRESS: ingress, netlink.HANDLE_MIN_EGRESS: egress} {
		if program == nil {
			continue
		}
		err := host.FilterAdd(&netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: ifindex, Parent: parent, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL},
			Fd:          program.FD(), Name: "sbxd-gate", DirectAction: true,
		})
		if err != nil {
			return explainTC(err, "BPF traffic classifiers (module cls_bpf, CONFIG_NET_CLS_BPF)")
		}
	}
	return nil
}

func explainTC(err error, feature string) error {
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("this kernel lacks %s; install or load it: %w", feature, err)
	}
	return fmt.Errorf("attach the SNI gate: %w", err)
}
