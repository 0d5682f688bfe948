package doctor

import (
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/backend/vm"
	"sbxd/internal/policy"
)

// virtualMachines is a failure only where every sandbox must be one.
func (e *exam) virtualMachines() {
	const check = "vm"
	host, err := vm.FindHost(e.admin.VM)
	switch {
	case err != nil:
		status := Warn
		if e.admin.Isolation == policy.VM {
			status = Fail
		}
		for line := range strings.Lines(err.Error()) {
			detail, remedy, _ := strings.Cut(strings.TrimSpace(line), "; ")
			e.note(check, status, "for --isolation vm: "+detail, remedy)
		}
	case host.Emulate:
		e.note(check, Warn, api.EmulationWarning, `remove "emulate" from the settings, unless this machine is for tests`)
	default:
		e.note(check, OK, "QEMU with KVM, virtiofsd, and the kernel "+host.Kernel.Image, "")
	}
	if _, err := vm.FindMkfs(); err != nil {
		detail, remedy, _ := strings.Cut(err.Error(), "; ")
		e.note(check, Warn, "for --docker: "+detail, remedy)
	}
}
