package bpf

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// AttachHooks attaches the hooks to the cgroup v2 directory at path.
//
// They are attached without bpf_link on purpose. A link ends with the process that holds it, which would free a
// workload that outlives us by a moment; these last as long as the cgroup.
func (d *Datapath) AttachHooks(path string) error { return attachToCgroup(path, d.hooks()) }

func (d *Datapath) hooks() map[ebpf.AttachType]*ebpf.Program {
	o := &d.objects
	return map[ebpf.AttachType]*ebpf.Program{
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
	}
}

// DetachHooks removes from a cgroup the hooks of an earlier Datapath, which would go on refusing everything.
func DetachHooks(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("open the cgroup: %w", err)
	}
	defer dir.Close()
	for point := range new(Datapath).hooks() {
		attached, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: point})
		if err != nil {
			return fmt.Errorf("list the %s hooks: %w", point, err)
		}
		for _, found := range attached.Programs {
			if err := detachIfOurs(dir, point, found.ID); err != nil {
				return fmt.Errorf("detach an earlier %s hook: %w", point, err)
			}
		}
	}
	return nil
}

// detachIfOurs knows our hooks by their maps.
func detachIfOurs(cgroup *os.File, point ebpf.AttachType, id ebpf.ProgramID) error {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return err
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return err
	}
	maps, _ := info.MapIDs() // every kernel that we run on tells
	if !slices.ContainsFunc(maps, isOurMap) {
		return nil
	}
	return link.RawDetachProgram(link.RawDetachProgramOptions{Target: int(cgroup.Fd()), Program: program, Attach: point})
}

func isOurMap(id ebpf.MapID) bool {
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return false
	}
	defer m.Close()
	info, err := m.Info()
	return err == nil && (info.Name == "sockets_v1" || info.Name == "home_v1")
}

// SetHome has the hooks leave alone the sockets of any network namespace but the one with this cookie (SO_NETNS_COOKIE).
// No link may lead out of such a namespace.
func (d *Datapath) SetHome(cookie uint64) error {
	return d.objects.HomeV1.Put(uint32(0), &datapathHome{Cookie: cookie})
}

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
	return attachToLink(host, ifindex, []*ebpf.Program{d.objects.GateOut}, []*ebpf.Program{d.objects.GateIn})
}

// attachToLink attaches programs that run in order, each until it has a verdict. The last comes first, so that none is missing.
func attachToLink(h *netlink.Handle, ifindex int, ingress, egress []*ebpf.Program) error {
	err := h.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: ifindex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return explainTC(err, "the clsact qdisc (module sch_ingress, CONFIG_NET_SCH_INGRESS)")
	}
	for parent, programs := range map[uint32][]*ebpf.Program{netlink.HANDLE_MIN_INGRESS: ingress, netlink.HANDLE_MIN_EGRESS: egress} {
		for i, program := range slices.Backward(programs) {
			err := h.FilterReplace(&netlink.BpfFilter{
				FilterAttrs: netlink.FilterAttrs{LinkIndex: ifindex, Parent: parent, Handle: 1, Priority: uint16(1 + i), Protocol: unix.ETH_P_ALL},
				Fd:          program.FD(), Name: "sbxd-gate", DirectAction: true,
			})
			if err != nil {
				return explainTC(err, "BPF traffic classifiers (module cls_bpf, CONFIG_NET_CLS_BPF)")
			}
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
