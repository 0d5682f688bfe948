package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

// Isolation is what separates a sandbox from the host.
type Isolation string

// The choices.
const (
	IsolationContainer Isolation = "container" // namespaces and filters, on the host's kernel
	IsolationVM        Isolation = "vm"        // a kernel of its own
)

// RunOptions describe a new sandbox and its command. With none set, it runs a shell with no network, in a private copy
// of the current directory.
type RunOptions struct {
	Command

	// Name is the sandbox's name. By default, one is made up.
	Name string
	// User is "root" to run as the sandbox's root. By default, the command runs as a user like the caller.
	User string
	// WorkDir is the directory in the sandbox in which the command starts, as do those of [Client.Exec]. It may start
	// with ~/, and a relative one is from the current directory. The default is the project.
	WorkDir string
	// Detach makes Run return once the command has started. Its streams are not used: see [Client.Logs]. The sandbox
	// stays until [Client.Remove].
	// With a Terminal, the sandbox holds that for [Client.Attach].
	Detach bool
	// NoTerminal keeps a detached run of a built-in kit's command, such as an agent, from getting a terminal unasked.
	NoTerminal bool
	// Keep keeps the workspace until [Client.Remove], even when its changes are saved.
	Keep bool

	Policy PolicyOptions
	// OnDeny says what the command sees of a refusal. The default is [OnDenyExplain].
	OnDeny OnDeny
	// Ports are published on the host.
	Ports []Port

	// Dir is the project. The default is the current directory, unless that is / or a home directory.
	Dir string
	// Workspace says how the project is shared. The default is [CopyOnWrite], or [NotShared] if there is no project.
	Workspace ShareMode
	// Hide keeps files of the project out of the sandbox. The patterns are written as in .gitignore.
	Hide    []string
	Mounts  []Mount
	Volumes []VolumeMount
	// AgentSettings brings in the user's settings for the kit's agent, read-only and without tokens.
	AgentSettings bool
	// Tools makes the caller's PATH work inside. Its directories, the installations behind them, and the interpreter of
	// the project's virtual environment are shared. The sandbox cannot change them on the host, and gets no credential file.
	Tools bool
	// SSHAgent lets the sandbox list the keys of the ssh agent at $SSH_AUTH_SOCK, and sign with them.
	SSHAgent bool
	// Isolation says whether the sandbox shares the host's kernel. The default is the least that the administrator allows.
	Isolation Isolation
	// Docker gives the sandbox a Docker engine of its own. In a container, it implies Nested.
	Docker bool
	// Nested allows user namespaces in a container, for bubblewrap and Chromium. It exposes more of the host's kernel.
	Nested bool
	// NoCache leaves out the caches that tool kits keep for the project, so that no earlier run has a part in this one.
	NoCache bool
	// Image chooses the root filesystem. The default is the host's system.
	Image *Image

	// Memory is a limit in bytes, and CPUs one in cores. Zero is none, or the administrator's.
	Memory int64
	CPUs   float64
	// PIDs limits processes and threads. The default is [DefaultPIDs], and a pointer to zero is no limit.
	PIDs *int64
	// Timeout stops the command, whose changes are then saved as usual. Zero is none.
	Timeout time.Duration

	// Explicit names the options that are meant as they stand even if they are zero or false. Any other such option
	// gets the default that a policy's "run" has for it.
	Explicit []Setting

	// PatchFile is where the changes are saved. The default is a new sandbox-diff-NAME-TIMESTAMP.patch in the project.
	// Commits go to a .bundle file beside it.
	PatchFile string
	// Branch, if set, takes the place of the patch and the bundle: the work goes to a branch of that name, as with
	// [Client.Branch]. OnChanges is not called.
	Branch string
	// AuditFile is a file to which the audit records are appended.
	AuditFile string
	// ResultFile gets one JSON object that says how the run ended, also if it failed. docs/commands.md has its fields.
	ResultFile string
	// LearnFile allows every public name, and is the policy file to which those that were used are added.
	LearnFile string
	// OnRecord gets each audit record. It is called as [Hooks] are.
	OnRecord func(Record)
	// OnChanges is called with [Result.Changes] once they are saved, or could not be. It is called as [Hooks] are.
	OnChanges func(*Changes)
}

// DefaultPIDs is the default limit on a sandbox's processes and threads.
const DefaultPIDs = policy.DefaultPIDs

// OnDeny says what a command sees of a refusal.
type OnDeny string

// The choices.
const (
	OnDenyExplain OnDeny = "explain" // a 403 that says why
	OnDenyRefuse  OnDeny = "refuse"  // a refused connection
	OnDenyAsk     OnDeny = "ask"     // a wait of up to a minute for [Client.AddRules]
)

// Port publishes a TCP port of a sandbox at an address of the host.
type Port struct {
	_    extensible
	Host netip.AddrPort
	Port uint16
}

// Run runs a command in a new sandbox, waits for it, and saves its changes to the project as a patch.
//
// No work is lost. The sandbox is removed only if it changed nothing, or its changes are on disk. Otherwise it stays,
// stopped, under the name in the result, for [Client.Diff] and [Client.Apply]: after [ErrUnsavedChanges], when
// [Changes] has Problems or NeedsMerge, and when ctx ends first.
//
// When ctx ends, the command gets SIGTERM, and SIGKILL two seconds later. Run returns once it has ended.
func (c *Client) Run(ctx context.Context, options RunOptions) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	run, err := c.runRequest(&options)
	if err != nil {
		return Result{}, err
	}
	if err := c.checkBranch(ctx, &options, run); err != nil {
		return Result{}, err
	}
	outputs, err := openOutputs(c.who, &options, run)
	if err != nil {
		return Result{}, err
	}
	defer outputs.close()
	s := &session{command: options.Command, outputs: outputs}
	err = s.followRun(ctx, c, api.Request{Run: run}, run)
	if api.CodeOf(err) == api.OldService {
		if plain := withoutUnasked(*run, &options); !reflect.DeepEqual(plain, run) {
			err = s.follow(ctx, c, api.Request{Run: plain})
		}
	}
	if s.result.Sandbox == "" {
		return s.result, outputs.writeResult(s, err)
	}
	if options.Branch != "" && s.exited {
		err = errors.Join(err, c.finishBranch(ctx, &options, &s.result))
	} else if options.Branch != "" {
		err = noBranch(err, s.result.Sandbox, options.Branch)
	}
	if outputErr := outputs.finish(&s.result); outputErr != nil {
		err = errors.Join(err, outputErr)
	}
	if !options.Detach {
		c.wakeService(ctx)
	}
	return s.result, outputs.writeResult(s, err)
}

// withoutUnasked takes from a request the newer fields that the user did not ask for, so that what worked before an
// upgrade still works on an older service.
func withoutUnasked(run api.Run, o *RunOptions) *api.Run {
	run.Store, run.Git, run.OptionalPorts = api.Store{}, api.GitConfig{}, nil
	run.Caches, run.KitParts, run.Setups = nil, nil, slices.Clone(run.Setups)
	for i := range run.Setups {
		run.Setups[i].Kit = ""
	}
	if o.Terminal == nil {
		run.Terminal = nil
	}
	return &run
}

// wakeService makes sure that a service is running, if one can be had, to clean up after a sandbox that outlived the last.
func (c *Client) wakeService(ctx context.Context) {
	if socket, err := c.dial(ctx); err == nil {
		socket.Close()
	}
}

// runRequest is the only way to a request for a run, so that none is sent without the check for consent.
func (c *Client) runRequest(o *RunOptions) (*api.Run, error) {
	loaded, err := c.load(o.Dir, o.Policy, o.Hooks.notice)
	if err != nil {
		return nil, err
	}
	givenPorts := o.Ports
	o, err = o.withDefaults(c.who, loaded)
	if err != nil {
		return nil, err
	}
	loaded.KeepSSHRemotes(o.SSHAgent)
	args := o.Args
	if len(args) == 0 {
		args = loaded.Command
	}
	run := &api.Run{
		Name:     o.Name,
		Args:     api.Convert[api.Bytes](args),
		Path:     api.Bytes(os.Getenv("PATH")),
		Root:     o.User != "",
		Terminal: o.Terminal.wire(),
		Detach:   o.Detach,
		Keep:     o.Keep,
		NoPatch:  o.Branch != "",
		NotFound: adviseOnMissing(c.who, args, loaded.Project, o.Tools),

		Dir:       api.Bytes(loaded.Project),
		Policies:  api.Convert[api.Bytes](loaded.Loaded),
		Git:       gitConfigPaths(c.who.Home),
		Provision: loaded.Provision,

		Allow:   policy.Texts(loaded.Allow),
		Deny:    policy.Texts(loaded.Deny),
		OnDeny:  api.OnDeny(cmp.Or(o.OnDeny, OnDenyExplain)),
		Inspect: o.Policy.Inspect,
		Ports:   convertAll(o.Ports, Port.wire),

		Credentials: loaded.Credentials,
		Secrets:     loaded.Secrets,
		HostEnv:     hostEnv(&loaded.File),

		Isolation: policy.Isolation(o.Isolation), Docker: o.Docker, Nested: o.Nested,

		Memory:    o.Memory,
		CPUs:      o.CPUs,
		PIDs:      *cmp.Or(o.PIDs, new(int64(DefaultPIDs))),
		TimeoutMS: o.Timeout.Milliseconds(),
	}
	if defaults := len(run.Ports) - len(givenPorts); defaults > 0 { // a policy's ports come first
		run.OptionalPorts = run.Ports[:defaults]
	}
	if o.NoCache {
		run.Caches = nil
	}
	if o.Timeout > 0 {
		run.TimeoutMS = max(run.TimeoutMS, 1)
	}
	run.Env, err = o.environment(loaded.Env)
	if err != nil {
		return nil, err
	}
	completeTerminal(o, run)
	if err := checkConsent(loaded, o.Policy.UseSecrets); err != nil {
		return nil, err
	}
	if !slices.Contains([]string{"", "root", "0"}, o.User) {
		return nil, fmt.Errorf("--user takes only root, not %q; without it, the command runs as a user like you", o.User)
	}
	if err := addShares(c.who, o, loaded, run); err != nil {
		return nil, err
	}
	if o.SSHAgent {
		run.SSHAgent, run.SSHAuthSock = true, sshAuthSock()
	}
	run.WorkDir, err = resolveWorkDir(o.WorkDir)
	if err != nil {
		return nil, err
	}
	run.Image, err = o.Image.wire(c.who)
	if err != nil {
		return nil, err
	}
	if err := addTools(c.who, o, run); err != nil {
		return nil, err
	}
	if err := c.protectTrust(run); err != nil {
		return nil, err
	}
	run.Store.FixedEnv = fixedEnv(o.Env)
	return run, run.Check()
}

// resolveWorkDir starts from the real path of the current directory, since the project is shared at its real path.
func resolveWorkDir(dir string) (api.Bytes, error) {
	if dir == "" || filepath.IsAbs(dir) || strings.HasPrefix(dir+"/", "~/") {
		return api.Bytes(dir), nil
	}
	current, err := syscall.Getwd()
	if err != nil {
		return "", fmt.Errorf("-w %s: find the current directory: %w", dir, err)
	}
	return api.Bytes(filepath.Join(current, dir)), nil
}

func (p Port) wire() api.Port { return api.Port{Host: p.Host, Port: p.Port} }

// hostEnv returns those of the caller's variables that a source of keys may need.
func hostEnv(file *policy.File) []api.Bytes {
	var names []string
	for _, c := range file.Credentials {
		if c.Signs() { // an AWS profile can name a command to run
			return api.Convert[api.Bytes](os.Environ())
		}
		names = append(names, c.Env...)
	}
	for _, secret := range file.Secrets {
		for _, part := range secret.Parts() {
			if part.Command != nil {
				return api.Convert[api.Bytes](os.Environ())
			}
			names = append(names, part.Env)
		}
	}
	return api.Convert[api.Bytes](slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(names, name)
	}))
}
