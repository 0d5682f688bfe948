package docker

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbxd/internal/backend/oci"
	"sbxd/internal/egress/trust"
	"sbxd/runtime"
)

// runc has a container trust what the sandbox trusts, and then becomes the real runc. Both containerd and BuildKit find
// it first on their PATH.
func runc(args []string) (err error) {
	switch call := oci.Parse(args); {
	case call.Verb == "create" || call.Verb == "run":
		err = addTrust(call)
	case call.Verb == "exec" && call.Option("process", "p") != "":
		err = oci.EditProcess(call.Option("process", "p"), withTrust(false))
	}
	if err != nil {
		return fmt.Errorf("sbxd could not give the container its CA: %w", err)
	}
	os.Setenv("PATH", systemPath)
	program, err := exec.LookPath("runc")
	if err != nil {
		return err
	}
	return unix.Exec(program, append([]string{program}, args...), os.Environ())
}

func withTrust(java bool) func(*oci.Process) error {
	return func(p *oci.Process) error {
		p.SetEnv(trust.PortableEnv(java, p.Getenv)...)
		return nil
	}
}

func addTrust(call oci.Call) error {
	bundle, err := call.Bundle()
	if err != nil {
		return err
	}
	config, err := oci.ReadConfig(bundle)
	if err != nil {
		return err
	}
	top, err := os.OpenFile(config.RootDir(), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	image, dir := runtime.Files{Top: top}, filepath.Join(bundle, "sbxd-trust")
	java := trust.HasJava(image)
	if err := trust.WritePortable(dir, java, trust.Bundle(image), trust.HostRoots()); err != nil {
		return err
	}
	config.Share(dir, trust.PortableDir)
	return config.Save(withTrust(java))
}
