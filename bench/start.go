package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"sbxd/bench/load"
	"sbxd/internal/lab"
)

var starting = work{table{ID: "start", Title: "Start to exit of `true`", Unit: "ms", Per: "start"}, load.Order{Op: "start"}}

func (b *bench) start() []table {
	return b.compete([]work{starting}, b.runc(), b.starter(sbxdName, nil), b.starter(manyRulesName, (*site).manyRules),
		b.podman("podman, no network", "none"), b.podman("podman, bridge", "bridge"))
}

// timed scores the median time of the command. What awaitCleanUp waits for counts as CPU time alone.
func (s *site) timed(times int, command func() *lab.Cmd, awaitCleanUp func() error) func(load.Order) (load.Score, error) {
	return func(load.Order) (load.Score, error) {
		var values []float64
		for range times {
			cmd, begun := command(), time.Now()
			if err := s.run(cmd); err != nil {
				return load.Score{}, err
			}
			values = append(values, time.Since(begun).Seconds()*1000)
			if awaitCleanUp != nil {
				if err := awaitCleanUp(); err != nil {
					return load.Score{}, err
				}
			}
		}
		return load.Score{Value: median(values), Units: float64(times)}, nil
	}
}

// starter runs `true` with this repository as the workspace, beside one idle sandbox.
func (b *bench) starter(name string, flags func(*site) ([]string, error)) *entrant {
	return b.enter(name, func(e *entrant) (err error) {
		s, err := b.newSite()
		if err != nil {
			return err
		}
		var more []string
		if flags != nil {
			more, err = flags(s)
		}
		e.do = s.starts(more...)
		return errors.Join(err, s.idle(1))
	})
}

func (s *site) starts(flags ...string) func(load.Order) (load.Score, error) {
	times := 5
	if flags != nil { // these are slow
		times = 2
	}
	return s.timed(times, func() *lab.Cmd {
		return s.Sbxd(slices.Concat([]string{"run", "--dir", s.b.repo, "--allow", allowRule}, flags, []string{"--", "true"})...)
	}, s.awaitCleanUp)
}

// awaitCleanUp waits until only the lasting sandboxes are left.
func (s *site) awaitCleanUp() error {
	return lab.Eventually(func() error {
		if live, err := os.ReadDir(s.Paths.Live()); err != nil || len(live) > len(s.clients) {
			return errors.Join(err, errors.New("a sandbox was not cleaned up"))
		}
		return nil
	})
}

const makeRoot = "mkdir -p rootfs/bin; cp /bin/busybox rootfs/bin/true; ln -f rootfs/bin/true rootfs/bin/sleep"

// newContainerSite has a root filesystem with `true`, and the name of a cgroup that is removed afterwards.
func (b *bench) newContainerSite() (s *site, cgroup string, err error) {
	cgroup = "/sbxd-bench-" + rand.Text()
	b.later(func() error { return removeCgroup(cgroup) })
	if s, err = b.newSite(); err != nil {
		return nil, "", err
	}
	return s, cgroup, s.run(s.Command("sh", "-ec", makeRoot))
}

func removeCgroup(name string) error {
	return lab.Eventually(func() (err error) {
		tops, _ := filepath.Glob("/sys/fs/cgroup/*" + name) // one for each hierarchy of version 1
		for _, top := range append(tops, "/sys/fs/cgroup"+name) {
			var dirs []string
			_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error { // most do not exist
				if err == nil && entry.IsDir() {
					dirs = append(dirs, path)
				}
				return nil
			})
			for _, dir := range slices.Backward(dirs) {
				err = errors.Join(err, os.Remove(dir))
			}
		}
		return err
	})
}

func (s *site) runc(args ...string) *lab.Cmd {
	return s.Command("runc", append([]string{"--root", s.path("runc")}, args...)...)
}

// newBundle returns a site whose project is runc's bundle for a command.
func (b *bench) newBundle(args ...string) (*site, error) {
	s, cgroup, err := b.newContainerSite()
	if err != nil {
		return nil, err
	}
	if err := s.run(s.runc("spec")); err != nil {
		return nil, err
	}
	return s, s.editBundle("project", func(spec *specs.Spec) {
		spec.Process.Terminal, spec.Process.Args, spec.Linux.CgroupsPath, spec.Root.Path = false, args, cgroup, s.path("project/rootfs")
	})
}

// copyBundle makes another, with a cgroup of its own.
func (s *site) copyBundle(name string) error {
	return errors.Join(os.Mkdir(s.path(name), 0o755), s.editBundle(name, func(spec *specs.Spec) { spec.Linux.CgroupsPath += "/" + name }))
}

func (s *site) editBundle(to string, edit func(*specs.Spec)) error {
	var spec specs.Spec
	if err := json.Unmarshal([]byte(read(s.path("project/config.json"))), &spec); err != nil {
		return err
	}
	edit(&spec)
	text, err := json.Marshal(spec)
	return errors.Join(err, s.write(to+"/config.json", string(text)))
}

func (b *bench) runc() *entrant {
	return b.enter(runcName, func(e *entrant) error {
		s, err := b.newBundle("true")
		e.do = s.timed(5, func() *lab.Cmd { return s.runc("run", "bench") }, nil)
		return err
	})
}

func (b *bench) podman(name, network string) *entrant {
	return b.enter(name, func(e *entrant) error {
		s, cgroup, err := b.newContainerSite()
		if err != nil {
			return err
		}
		if err := s.hide("/run", "/var/lib", "/dev/shm"); err != nil {
			return err
		}
		e.do = s.timed(2, func() *lab.Cmd { return s.podman("runc", cgroup, "--network", network, podmanImage, "/bin/true") }, nil)
		return s.importImage()
	})
}

const podmanImage = "localhost/bench"

func (s *site) podmanCommand(runtime string, args ...string) *lab.Cmd {
	return s.Command("podman", append([]string{
		"--root", s.path("storage"), "--runtime", runtime, "--cgroup-manager", "cgroupfs", "--events-backend", "file",
	}, args...)...)
}

// podman is `podman run`, whose default limits are above the hard limits of some machines.
func (s *site) podman(runtime, cgroup string, args ...string) *lab.Cmd {
	return s.podmanCommand(runtime, append([]string{
		"run", "--rm", "--pull", "never", "--cgroup-parent", cgroup, "--pids-limit", "0", "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024",
	}, args...)...)
}

func (s *site) importImage() error {
	if err := s.run(s.Command("sh", "-ec", makeRoot+"; tar -cf rootfs.tar -C rootfs .")); err != nil {
		return err
	}
	return s.run(s.podmanCommand("runc", "import", "rootfs.tar", podmanImage))
}
