package cgroup

import (
	"context"
	"path/filepath"
	"time"

	"github.com/opencontainers/cgroups"

	"sbxd/runtime"
)

// Supervisor names the cgroup of a sandbox's supervisor.
const Supervisor = "supervisor"

// PrepareMove is for a supervisor that is about to move a process to another cgroup, as libcontainer does with init.
// The kernel has such a move wait 10 ms or more for an RCU grace period, unless it closely follows another. So this
// moves the supervisor to where it already is, again and again until ctx ends, and takes that wait on itself.
func PrepareMove(ctx context.Context, sandbox runtime.Cgroup) {
	const pause, mostMoves = 3 * time.Millisecond, 30
	own := filepath.Join(Dir(sandbox), Supervisor)
	for range mostMoves {
		if ctx.Err() != nil || cgroups.WriteFile(own, "cgroup.procs", "0") != nil {
			return
		}
		time.Sleep(pause)
	}
}
