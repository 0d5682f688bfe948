package verify

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/backend/vm"
	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
	"sbxd/internal/policy/config"
)

// useVMs gives the lab's installation the host's settings for VMs.
func (c *checker) useVMs(settings config.VM) error {
	host, err := vm.FindHost(settings)
	if err != nil {
		return err
	}
	if host.Emulate {
		fmt.Fprintf(c.out, "Note: %s.\n\n", api.EmulationWarning)
	}
	kernel, _ := json.Marshal(host.Kernel.Image) // a string always can be
	modules, _ := json.Marshal(host.Kernel.ModulesDir)
	text := fmt.Appendf(nil, `{"vm": {"kernel": %s, "modules": %s, "emulate": %t}}`, kernel, modules, host.Emulate)
	return errors.Join(os.MkdirAll(c.lab.Paths.Config, 0o755), os.WriteFile(config.Path(c.lab.Paths), text, 0o644))
}

// guestRoot checks a VM whose command is root.
func (c *checker) guestRoot(s *lab.Sandbox) {
	ping := func(target string) probe.Result {
		return s.Do(probe.Step{Op: probe.Ping, Target: target, Timeout: time.Second})
	}
	c.row(stopped, "ICMP from a raw socket of the guest's root", answered(ping("127.0.0.1"), ""),
		expect(ping(lab.Gateway4.String()).TimedOut, "it was answered"))
	const bootID = "/proc/sys/kernel/random/boot_id"
	ours, err := os.ReadFile(bootID)
	theirs := s.Do(probe.Step{Op: probe.Read, Target: bootID})
	c.row(holds, "a kernel that is not the host's", err, answered(theirs, "-"), expect(theirs.Text != string(ours), "it is"))
}
