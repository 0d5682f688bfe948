package main

import (
	"sbxd/internal/backend/vm"
	"sbxd/internal/egress/networkworker"
	"sbxd/internal/egress/sshagent"
	"sbxd/internal/egress/tokenworker"
	"sbxd/internal/files/changes"
	"sbxd/internal/files/copier"
	"sbxd/internal/files/image"
	"sbxd/internal/files/rootfs"
	"sbxd/internal/files/snapshot"
	"sbxd/internal/sandbox/history"
	"sbxd/internal/sys/worker"
)

// workers are the unprivileged roles in which the service and the supervisors start this binary again.
var workers = []*worker.Role{
	history.Role,
	changes.Role, copier.Role, image.Role, networkworker.Role, rootfs.Role, snapshot.Role, snapshot.LinkRole, tokenworker.Role,
	sshagent.Role, vm.Role,
}
