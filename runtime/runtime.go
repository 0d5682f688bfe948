// Package runtime runs a command in a container made with libcontainer.
//
// The caller, in a mount namespace of its own, assembles a Root and then calls Create. The Container waits,
// with nothing of the workload's running, until Start: that is the moment to put a firewall around it.
package runtime

// #cgo CFLAGS: -Wall -Werror
// #include "init.h"
import "C"

import (
	"os"

	_ "github.com/opencontainers/cgroups/devices" // lets libcontainer restrict devices
	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // joins the namespaces before Go starts
)

const (
	argInit  = C.SBXD_ARG_INIT
	argEnter = C.SBXD_ARG_ENTER
	argTend  = C.SBXD_ARG_TEND
	argHold  = C.SBXD_ARG_HOLD
	selfExe  = "/proc/self/exe"
)

// libcontainer starts this binary again to set a container up from the inside.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "" {
		libcontainer.Init()
	}
}
