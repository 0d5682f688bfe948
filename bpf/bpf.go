// Package bpf is a sandbox's BPF filter: its cgroup hooks, its SNI gate, and the maps that drive them.
//
// Start with Load. The programs, in the directory c, know nothing of rules: they look up the exact keys that
// SetLane, AddName and SetRanges put in their maps, and report what they did as Events.
package bpf

//go:generate go tool bpf2go -target bpfel -type event -type conn -type process -type addr -type steer_port -type flow_state -type event_kind -type reason -type mark datapath c/datapath.c -- -mcpu=v3 -Wall -Werror

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sync/errgroup"
)

// The hooks steer sockets to these ports on 127.0.0.1 and ::1 inside the sandbox.
const (
	RelayPort = uint16(datapathSteerPortPORT_RELAY)
	DNSPort   = uint16(datapathSteerPortPORT_DNS)
)

// Datapath is one sandbox's programs and maps.
type Datapath struct {
	objects datapathObjects
	events  *ringbuf.Reader
	ranges  map[datapathRangeKey]Lane
}

// Load loads a new set of programs and maps, in which everything is closed.
func Load() (*Datapath, error) {
	var objects datapathObjects
	if err := loadObjects(&objects); err != nil {
		return nil, explainLoad(err)
	}
	return newDatapath(objects)
}

func newDatapath(objects datapathObjects) (*Datapath, error) {
	d := &Datapath{objects: objects, ranges: map[datapathRangeKey]Lane{}}
	var err error
	if d.events, err = ringbuf.NewReader(d.objects.EventsV1); err != nil {
		return nil, errors.Join(fmt.Errorf("open the BPF event ring: %w", err), d.objects.Close())
	}
	return d, nil
}

// loadObjects has the kernel verify the gate's larger half beside all the rest, which takes as long.
// Verification is most of what a firewall adds to a sandbox's start.
func loadObjects(objects *datapathObjects) error {
	spec, err := loadDatapath()
	if err != nil {
		return err
	}
	part := func(programs map[string]*ebpf.ProgramSpec, shared map[string]*ebpf.Map) (*ebpf.Collection, error) {
		some := *spec
		some.Programs = programs
		return ebpf.NewCollectionWithOptions(&some, ebpf.CollectionOptions{MapReplacements: shared})
	}
	all, err := part(nil, nil)
	if err != nil {
		return err
	}
	defer all.Close() // This leaves open what has been assigned.
	const largest = "gate_out"
	halves := []map[string]*ebpf.ProgramSpec{{largest: spec.Programs[largest]}, spec.Programs}
	delete(spec.Programs, largest)
	var loading errgroup.Group
	var mu sync.Mutex
	for _, half := range halves {
		loading.Go(func() error {
			loaded, err := part(half, all.Maps)
			if err != nil {
				return err
			}
			defer loaded.Close()
			mu.Lock()
			defer mu.Unlock()
			for name := range half {
				all.Programs[name] = loaded.DetachProgram(name)
			}
			return nil
		})
	}
	if err := loading.Wait(); err != nil {
		return err
	}
	return all.Assign(objects)
}

// Close releases our handles. Attached programs go on enforcing until their cgroup or link is removed.
func (d *Datapath) Close() error {
	return errors.Join(d.events.Close(), d.objects.Close())
}

// explainLoad names the kernel feature whose absence made a load fail.
func explainLoad(err error) error {
	for _, need := range []struct {
		what  string
		probe error
	}{
		{"the bpf system call (CONFIG_BPF_SYSCALL)", features.HaveMapType(ebpf.Hash)},
		{"BPF ring buffers (Linux 5.8)", features.HaveMapType(ebpf.RingBuf)},
		{"cgroup BPF programs (CONFIG_CGROUP_BPF)", features.HaveProgramType(ebpf.CGroupSockAddr)},
		{"bpf_loop (Linux 5.17)", features.HaveProgramHelper(ebpf.SchedCLS, asm.FnLoop)},
		{"bpf_set_retval in socket hooks (Linux 6.1)", features.HaveProgramHelper(ebpf.CGroupSockAddr, asm.FnSetRetval)},
	} {
		if errors.Is(need.probe, ebpf.ErrNotSupported) {
			return fmt.Errorf("this kernel lacks %s; use a distribution's kernel, 6.1 or later", need.what)
		}
	}
	if verifier, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		return fmt.Errorf("the kernel refused a BPF program: %w\n%s", err, strings.Join(verifier.Log, "\n"))
	}
	return fmt.Errorf("load the BPF programs: %w", err)
}
