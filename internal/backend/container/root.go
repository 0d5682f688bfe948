package container

import (
	"cmp"
	"slices"
	"strings"

	"sbxd/internal/backend"
	"sbxd/internal/egress/trust"
	"sbxd/internal/sandbox/spec"
	"sbxd/runtime"
)

// systemPath has /usr/local last. Many people own it, or link from it into their home, and the workload can then write there.
const systemPath = "PATH=/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin"

// systemNpmPrefix outranks the setting that has the sandbox's user install into the home.
const systemNpmPrefix = "NPM_CONFIG_PREFIX=/usr/local"

// asRoot runs commands as the sandbox's root, beside a workload that is not.
type asRoot struct{ *instance }

func (in *instance) AsRoot() backend.Executor {
	if in.plan.User == spec.Root {
		return in
	}
	return asRoot{in}
}

func (r asRoot) NewStreams(terminal *runtime.Terminal) (*runtime.Streams, error) {
	return r.runner.NewStreams(terminal, AsRoot)
}

// Exec gives the command root's own home, PATH and directory. With the user's, it would run whatever the workload had
// left in ~/.local/bin, in ~/.bashrc or in the project.
func (r asRoot) Exec(c backend.Command, streams *runtime.Streams) (backend.Process, error) {
	fromPolicy, err := r.plan.Guard.FilterEnv(spec.Root.Env(r.plan.Spec.Provision.Env))
	if err != nil {
		return nil, err
	}
	fromPolicy = slices.DeleteFunc(fromPolicy, func(variable string) bool { return strings.HasPrefix(variable, "PATH=") })
	command := r.command(c)
	command.Dir = cmp.Or(c.Dir, "/")
	own := []string{
		"HOME=" + spec.Root.Home, "USER=root", "LOGNAME=root", "SHELL=" + cmp.Or(r.survey.Shell, "/bin/sh"),
		"PWD=" + command.Dir, "SBXD_SANDBOX=" + r.plan.Spec.Name,
	}
	command.Env = slices.Concat([]string{systemPath, systemNpmPrefix}, r.plan.System.Env, trust.Env(),
		r.plan.Access.DefaultEnv(), fromPolicy, own, c.Env, r.plan.Access.Env())
	return r.runner.Exec(command, streams, AsRoot)
}
