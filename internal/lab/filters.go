package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"sbxd/internal/daemon/hostnet"
)

// RemoveNftables replaces the host's ruleset by masquerade alone. Supervisors that are not frozen will repair it.
func (l *Lab) RemoveNftables() error {
	return l.OnHost(func() error {
		c, err := nftables.New()
		if err != nil {
			return err
		}
		c.FlushRuleset()
		table := c.AddTable(&nftables.Table{Name: "lab", Family: nftables.TableFamilyINet})
		c.AddRule(&nftables.Rule{Table: table, Exprs: []expr.Any{&expr.Masq{}}, Chain: c.AddChain(&nftables.Chain{
			Table: table, Name: "postrouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
		})})
		return c.Flush()
	})
}

// RemoveGate takes the SNI gate off the sandbox's link.
func (s *Sandbox) RemoveGate() error {
	return s.lab.OnHost(func() error {
		veth, err := net.InterfaceByName(("sbxd" + s.ID)[:15])
		if err != nil {
			return err
		}
		return netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: veth.Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
		}})
	})
}

// RemoveHooks detaches the hooks that can refuse a connection or a datagram from the sandbox's own cgroup.
func (s *Sandbox) RemoveHooks() error {
	cgroup, err := os.Open(filepath.Join(cgroupDir(s.ID), "workload"))
	if err != nil {
		return err
	}
	defer cgroup.Close()
	for _, point := range []ebpf.AttachType{ebpf.AttachCGroupInet4Connect, ebpf.AttachCGroupInet6Connect, ebpf.AttachCGroupInetEgress} {
		attached, err := link.QueryPrograms(link.QueryOptions{Target: int(cgroup.Fd()), Attach: point})
		if err != nil || len(attached.Programs) != 1 {
			return errors.Join(fmt.Errorf("found no single %s hook", point), err)
		}
		program, err := ebpf.NewProgramFromID(attached.Programs[0].ID)
		if err != nil {
			return err
		}
		err = link.RawDetachProgram(link.RawDetachProgramOptions{Target: int(cgroup.Fd()), Program: program, Attach: point})
		if err := errors.Join(err, program.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Leftovers lists what sbxd has changed on the host's network and in its own directories, and not yet put back.
func (l *Lab) Leftovers() (left []string, err error) {
	for _, dir := range []string{l.Paths.Live(), l.Paths.Names(), l.Paths.Scratch()} {
		entries, _ := filepath.Glob(dir + "/*") // the pattern is valid
		left = append(left, entries...)
	}
	err = l.OnHost(func() error {
		links, err := net.Interfaces()
		if err != nil {
			return err
		}
		for _, link := range links {
			if strings.HasPrefix(link.Name, "sbxd") {
				left = append(left, "link "+link.Name)
			}
		}
		rules, _ := netlink.RuleList(netlink.FAMILY_ALL) // a kernel without policy routing has none
		for _, rule := range rules {
			if rule.Protocol == hostnet.RouteProtocol {
				left = append(left, rule.String())
			}
		}
		tables, err := new(nftables.Conn).ListTables()
		for _, table := range tables {
			if strings.HasPrefix(table.Name, "sbxd") {
				left = append(left, "table "+table.Name)
			}
		}
		for _, path := range forwardingSwitches() {
			if on, _ := os.ReadFile(path); string(on) == "1\n" {
				left = append(left, path)
			}
		}
		return err
	})
	return left, err
}
