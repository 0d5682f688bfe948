package bpf

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Spare is a set of programs and maps that was loaded in advance, as files that another process of this binary can
// be given. Their names must go with them.
type Spare []*os.File

const mapPrefix, programPrefix = "map ", "program "

// LoadSpare does the slow part of Load.
func LoadSpare() (spare Spare, err error) {
	spec, err := loadDatapath()
	if err != nil {
		return nil, err
	}
	all, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, explainLoad(err)
	}
	defer all.Close()
	add := func(name string, fd int) {
		duplicate, failure := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		spare, err = append(spare, os.NewFile(uintptr(duplicate), name)), errors.Join(err, failure)
	}
	for name, m := range all.Maps {
		add(mapPrefix+name, m.FD())
	}
	for name, p := range all.Programs {
		add(programPrefix+name, p.FD())
	}
	if err != nil {
		spare.Close()
		return nil, err
	}
	return spare, nil
}

// Close closes the files.
func (s Spare) Close() {
	for _, f := range s {
		f.Close()
	}
}

// Use is Load without the wait. It closes the files; nobody else may use them.
func (s Spare) Use() (*Datapath, error) {
	defer s.Close()
	all := &ebpf.Collection{Maps: map[string]*ebpf.Map{}, Programs: map[string]*ebpf.Program{}}
	defer all.Close() // what has been assigned is spared
	for _, f := range s {
		fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if name, isMap := strings.CutPrefix(f.Name(), mapPrefix); err == nil && isMap {
			all.Maps[name], err = ebpf.NewMapFromFD(fd)
		} else if err == nil {
			all.Programs[strings.TrimPrefix(name, programPrefix)], err = ebpf.NewProgramFromFD(fd)
		}
		if err != nil {
			return nil, fmt.Errorf("take over the BPF %s: %w", f.Name(), err)
		}
	}
	var objects datapathObjects
	if err := errors.Join(all.Assign(&objects.datapathMaps), all.Assign(&objects.datapathPrograms)); err != nil {
		return nil, errors.Join(err, objects.Close())
	}
	return newDatapath(objects)
}
