package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/backend/oci"
	"sbxd/internal/egress/trust"
)

// nameFiles decide what names mean, and so what is granted. The container must not change them.
var nameFiles = []string{"/etc/resolv.conf", "/etc/hosts"}

func (w *wrapper) create() error {
	bundle, err := w.Bundle()
	if err != nil {
		return err
	}
	config, err := oci.ReadConfig(bundle)
	if err != nil {
		return err
	}
	c, err := identify(w.ID, config)
	if err = cmp.Or(err, checkConfig(config, w.paths)); err != nil {
		return fmt.Errorf("the container cannot be guarded: %w", err)
	}
	conn, err := w.dial()
	if err != nil {
		return fmt.Errorf("the container is not started: %w", err)
	}
	defer conn.Close()
	if err := w.prepare(conn, config, c); err != nil {
		return fmt.Errorf("the container is not started: %w", err)
	}
	runc := exec.Command(w.runc, w.args...)
	runc.Stdin, runc.Stdout, runc.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := runc.Run(); err != nil {
		return err
	}
	if err := w.adopt(conn, config, c); err != nil {
		_ = w.command("delete", "--force", w.ID).Run() // `start` would fail all the same
		return fmt.Errorf("the container cannot be guarded: %w", err)
	}
	return nil
}

// prepare starts the guard, and changes the container's description as that asks.
func (w *wrapper) prepare(conn *api.Conn, config *oci.Config, c container) error {
	var image survey
	var surveying errgroup.Group
	surveying.Go(func() (err error) { image, err = surveyImage(config.RootDir()); return err })
	first := oci.Process{Process: *config.Process}
	home := first.Getenv("HOME")
	if home == "" && first.User.UID == 0 {
		home = "/root"
	}
	event, err := conn.Ask(api.Request{Guard: &api.Guard{
		Container: api.Container{ID: w.ID, Env: api.Convert[api.Bytes](first.Env), Home: api.Bytes(home)},
		Engine:    c.engine, Name: c.name, Policy: cmp.Or(config.Annotations[policyAnnotation], w.policy), Command: api.Convert[api.Bytes](first.Args),
		Mounts: hostMounts(config.Mounts),
	}})
	if err := cmp.Or(err, surveying.Wait()); err != nil {
		return err
	} else if event.Guarding == nil {
		return errors.New("the service gave no answer that this runtime knows; upgrade it")
	}
	needs, dir := event.Guarding, filepath.Join(config.Bundle, ownDir, "trust")
	if err := trust.WritePortable(dir, image.Java, image.Roots, []byte(needs.Roots)); err != nil {
		return err
	}
	mounts, err := trust.PortableMounts(dir, []byte(needs.Roots))
	for _, m := range mounts {
		config.Share(m.Source, m.Target)
	}
	for _, target := range nameFiles {
		if source := config.SourceOf(target); source != "" {
			config.Share(source, target)
		}
	}
	kept := changes{Set: needs.Set, Unset: needs.Unset, Java: image.Java}
	return errors.Join(err, kept.save(config.Bundle), config.Save(kept.apply))
}

// adopt follows runc's create, after which the container's first process waits.
func (w *wrapper) adopt(conn *api.Conn, config *oci.Config, c container) error {
	text, _ := os.ReadFile(w.Option("pid-file")) // without one, runc is asked
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		state, err := w.state()
		if pid = state.Pid; err != nil {
			return err
		}
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	files := []*os.File{os.NewFile(uintptr(pidfd), "pidfd")}
	for _, target := range nameFiles { // The image's own files have no say.
		f, err := os.Open(cmp.Or(config.SourceOf(target), os.DevNull))
		if err != nil {
			return err
		}
		files = append(files, f)
	}
	_, err = conn.Ask(api.Request{Adopt: &api.Adopt{Published: c.published}}, files...)
	return err
}

// ownDir is in the container's bundle.
const ownDir = "sbxd"

// changes are what each of the container's processes gets. A later release reads them for a container that still runs.
type changes struct {
	V     int         `json:"v"`
	Set   []api.Bytes `json:"set"`
	Unset []string    `json:"unset"`
	Java  bool        `json:"java"`
}

func changesFile(bundle string) string { return filepath.Join(bundle, ownDir, "changes.json") }

func (c changes) save(bundle string) error {
	c.V = 1
	data, err := json.Marshal(c)
	return errors.Join(err, os.WriteFile(changesFile(bundle), data, 0o600))
}

func loadChanges(bundle string) (c changes, err error) {
	data, err := os.ReadFile(changesFile(bundle))
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	return c, err
}

// apply also takes NET_RAW away, which engines give by default. With it, a socket could pass for the relay's.
func (c changes) apply(p *oci.Process) error {
	p.Env = slices.DeleteFunc(p.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(c.Unset, name)
	})
	p.SetEnv(api.Convert[string](c.Set)...)
	p.SetEnv(trust.PortableEnv(c.Java, p.Getenv)...)
	for _, set := range capabilitySets(p.Capabilities) {
		*set = slices.DeleteFunc(*set, func(name string) bool { return capabilityName(name) == "NET_RAW" })
	}
	return nil
}
