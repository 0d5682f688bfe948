package bpf

import (
	"errors"
	"fmt"
	"io/fs"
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
	return pinAll(dir, map[string]*ebpf.Map{
		"grants_v1": o.GrantsV1, "names_v1": o.NamesV1, "ranges_v1": o.RangesV1, "flows_v1": o.FlowsV1, "counters_v1": o.CountersV1,
	})
}

func pinAll(dir string, maps map[string]*ebpf.Map) error {
	for name, m := range maps {
		if err := m.Pin(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("pin the BPF map %s: %w", name, err)
		}
	}
	return nil
}

// Pin adds to the directory of [Datapath.Pin] what SealAdopted needs.
func (a *Adopted) Pin(dir string) error {
	o := &a.objects
	return pinAll(dir, map[string]*ebpf.Map{"sources_v1": o.SourcesV1, "published_v1": o.PublishedV1, "revoked_v1": o.RevokedV1})
}

// SealAdopted leaves the workload of an adopted namespace no way in or out, for when its guard has ended. It does
// nothing unless [Adopted.Pin] was called for dir.
func SealAdopted(dir string) error {
	maps := map[string]*ebpf.Map{}
	for _, name := range []string{"revoked_v1", "sources_v1", "published_v1", "grants_v1", "ranges_v1", "flows_v1"} {
		m, err := ebpf.LoadPinnedMap(filepath.Join(dir, name), nil)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return fmt.Errorf("open the BPF map %s: %w", name, err)
		}
		defer m.Close()
		maps[name] = m
	}
	// Ranges are closed in place, because deleting a closed one would uncover the open one around it.
	ranges := maps["ranges_v1"]
	closeRange := func(key []byte) error {
		var lane Lane
		if err := ranges.Lookup(key, &lane); err != nil || lane == Local {
			return err
		}
		return ranges.Put(key, Closed)
	}
	empty := func(name string) error {
		return eachKey(maps[name], func(key []byte) error { return maps[name].Delete(key) })
	}
	return errors.Join(empty("published_v1"), empty("sources_v1"), maps["revoked_v1"].Put(new(sourceKey(everywhere)), uint8(1)),
		eachKey(ranges, closeRange), empty("grants_v1"), empty("flows_v1"))
}

// eachKey lists the keys first, so that change may delete them. One that has gone meanwhile is no error.
func eachKey(m *ebpf.Map, change func(key []byte) error) error {
	var keys [][]byte
	key, err := m.NextKeyBytes(nil)
	for ; key != nil; key, err = m.NextKeyBytes(key) {
		keys = append(keys, key)
	}
	for _, key := range keys {
		if failure := change(key); !errors.Is(failure, ebpf.ErrKeyNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
