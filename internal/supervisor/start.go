package supervisor

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/config"
	"sbxd/internal/keys"
	"sbxd/internal/output"
	"sbxd/internal/upstream"
	"sbxd/internal/workspace"
	"sbxd/runtime"
)

// prepare does all that comes before the sandbox's own box, and describes that.
func (s *sandbox) prepare() (*box, error) {
	err := inOrder(&s.steps,
		step{"settings", func() (err error) { s.admin, err = config.Load(s.Paths); return err }, nil},
		step{"scratch", func() error { return os.MkdirAll(s.scratch("shares"), 0o700) }, nil},
		step{"disk", s.watchDisk, nil},
		step{"keys", s.openKeys, nil},
		step{"journal", func() (err error) { s.journal, err = openJournal(s); return err }, nil},
		step{"control", s.listenForControl, nil},
		step{"image", s.openSystem, func() error { return s.system.close() }},
	)()
	if err != nil {
		return nil, err
	}
	feeds, err := s.provision()
	if err != nil {
		return nil, err
	}
	b := &box{s: s, main: true, user: s.user(), keys: s.keys, env: s.env, scratch: s.scratch("root")}
	b.dir = cmp.Or(s.system.dir, b.user.home)
	b.rules, err = s.newPolicy(slices.Concat(s.Run.Allow, feeds), s.keys)
	s.workspace = workspace.New(s.scratch("workspace"), s.ID, s.Caller, &s.Run)
	return b, err
}

func (s *sandbox) user() user { return userFor(s.Caller, s.Run.Root) }

// openKeys fetches every key first, so that one that is missing stops the run before anything slow.
func (s *sandbox) openKeys() (err error) {
	host := keys.Host{Caller: s.Caller, Env: api.Convert[string](s.Run.HostEnv), Store: keys.OpenStore(s.Paths, s.Caller.UID)}
	host.Transport = upstream.New(s.admin.UpstreamProxy, s.admin.NoProxy).Transport()
	if s.keys, err = keys.Open(s.stopping, host, s.Run.Credentials, s.Run.Secrets); err != nil {
		return err
	}
	if s.env, err = s.keys.Guard(slices.Concat(s.policyEnv(s.user()), api.Convert[string](s.Run.Env))); err != nil {
		return err
	}
	for _, notice := range s.keys.Notices {
		s.client.notice(notice)
	}
	if missing := s.keys.Missing; len(missing) > 0 && len(s.keys.Credentials) == 0 {
		s.client.notice(fmt.Sprintf("no key for %s, so none is sent; to store one: sbxd secret set %s", strings.Join(missing, " or "), missing[0]))
	}
	s.ca, err = creds.NewCA("sbxd sandbox " + s.ID[:12])
	return err
}

// start builds the sandbox, and runs the command only if all of that succeeded.
func (s *sandbox) start(b *box) error {
	if err := b.build(); err != nil {
		return err
	}
	if err := inOrder(&b.workloadSteps, step{"ports", b.publish, nil}, step{"workspace", s.publishWorkspace, nil})(); err != nil {
		return err
	}
	streams, err := b.container.NewStreams((*runtime.Terminal)(s.Run.Terminal))
	if err != nil {
		return err
	}
	command := b.command(api.Convert[string](s.Run.Args), nil)
	if s.Run.NotFound != "" {
		command.NotFound = "; " + s.Run.NotFound
	}
	if s.Run.Detach {
		return s.startDetached(b, command, streams)
	}
	defer streams.Close()
	return s.client.attach(streams, func() (*runtime.Process, error) { return b.start(command, streams) })
}

func (s *sandbox) startDetached(b *box, command runtime.Command, streams *runtime.Streams) error {
	log, err := output.Create(s.workspace.Dir())
	if err != nil {
		return err
	}
	if _, err := b.start(command, streams); err != nil {
		return err
	}
	// With no command, the shell waits for input that never comes, and so keeps the sandbox there for `sbxd exec`.
	if len(s.Run.Args) > 0 {
		streams.Stdin.Close()
	}
	s.output.Go(func() { log.Copy(api.Stdout, streams.Stdout) })
	s.output.Go(func() { log.Copy(api.Stderr, streams.Stderr) })
	s.client.detach(log)
	b.held = append(b.held, streams.Stdin)
	return nil
}
