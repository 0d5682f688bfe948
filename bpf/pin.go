package bpf

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
)

// Pin makes the maps that can be dumped appear in dir, on a bpffs, under their own names. They carry their BTF, so
// `bpftool map dump pinned` shows their fields. They last until dir is removed.
func (d *Datapath) Pin(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("pin the BPF maps: %w", err)
	}
	o := &d.objects
	for name, m := range map[string]*ebpf.Map{
		"grants_v1": o.GrantsV1, "names_v1": o.NamesV1, "ranges_v1": o.RangesV1, "flows_v1": o.FlowsV1, "counters_v1": o.CountersV1,
	} {
		if err := m.Pin(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("pin the BPF map %s: %w", name, err)
		}
	}
	return nil
}
