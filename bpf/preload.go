package bpf

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Preloaded is a set of programs and maps that was loaded in advance, as files that can be passed to another process
// of this binary. The files' names must be passed too.
type Preloaded []*os.File

const mapPrefix, programPrefix = "map ", "program "

// Preload does the slow part of Load, in which the kernel verifies the programs.
func Preload() (files Preloaded, err error) {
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
		files, err = append(files, os.NewFile(uintptr(duplicate), name)), errors.Join(err, failure)
	}
	for name, m := range all.Maps {
		add(mapPrefix+name, m.FD())
	}
	for name, program := range all.Programs {
		add(programPrefix+name, program.FD())
	}
	if err != nil {
		files.Close()
		return nil, err
	}
	return files, nil
}

// Names returns the files' names.
func (p Preloaded) Names() (names []string) {
	for _, f := range p {
		names = append(names, f.Name())
	}
	return names
}

// Close closes the files.
func (p Preloaded) Close() {
	for _, f := range p {
		f.Close()
	}
}

// Use does the rest of Load. It closes the files, and no other process may use its copies of them.
func (p Preloaded) Use() (*Datapath, error) {
	defer p.Close()
	all := &ebpf.Collection{Maps: map[string]*ebpf.Map{}, Programs: map[string]*ebpf.Program{}}
	defer all.Close() // This leaves open what has been assigned.
	for _, f := range p {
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
