package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"sbxd/internal/audit"
	"sbxd/internal/backend/docker"
	"sbxd/internal/egress/trust"
	"sbxd/runtime"
)

// dockerDir is Base.DockerDir. A setup gets no engine.
func (in *instance) dockerDir() string {
	if !in.plan.Spec.Docker || in.plan.Workspace == nil {
		return ""
	}
	return filepath.Join(in.plan.Workspace.RootDir(), "docker")
}

// shareDockerDir keeps the engine's overlays off the root's, on which they cannot lie.
func shareDockerDir(root *runtime.Root, dir string) error {
	owner := runtime.Owner{}.OnHost()
	if err := errors.Join(os.MkdirAll(dir, 0o710), os.Chown(dir, owner.UID, owner.GID)); err != nil {
		return err
	}
	// With Bind, nosuid and nodev would be locked, and BuildKit could not make its read-only mounts.
	return root.Share(runtime.TreeAt(dir), docker.DataDir, true)
}

// startDocker returns once the engine answers.
func (in *instance) startDocker(ctx context.Context) error {
	streams, err := in.runner.NewStreams(nil, AsEngine)
	if err != nil {
		return err
	}
	defer streams.Close()
	process, err := in.runner.Exec(docker.Command(in.plan.User.Owner, trust.Env()), streams, AsEngine)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, in.runner.Kill)()
	const longest = 1000
	said, _ := io.ReadAll(io.LimitReader(streams.Stderr, longest)) // the status tells of a failure
	streams.Stderr.Close()
	if status := process.Wait(); status != 0 {
		in.runner.Kill()
		why := cmp.Or(strings.TrimSpace(string(said)), fmt.Sprintf("it ended with status %d; it may need more --memory or --pids", status))
		return cmp.Or(in.runner.Failure(), fmt.Errorf("--docker: the engine did not start: %s", audit.Printable(why)))
	}
	return nil
}
