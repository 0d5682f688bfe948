package main

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"sbxd/bench/load"
	"sbxd/client"
	"sbxd/internal/lab"
)

// The rows of the table "exec".
const (
	runcExecName = "`runc exec`"
	execName     = "`sbxd exec`"
	clientName   = "package `client`"
)

// exec runs `true` in a container that is there already.
func (b *bench) exec() []table {
	const times, name = 10, "target"
	inRunc := b.enter(runcExecName, func(e *entrant) error {
		s, err := b.newBundle("sleep", "600")
		if err != nil {
			return err
		}
		b.later(func() error { return s.run(s.runc("delete", "--force", name)) })
		e.do = s.timed(times, func() *lab.Cmd { return s.runc("exec", name, "true") }, nil)
		return s.runc("run", "--detach", name).Run() // with pipes, this would wait for the container
	})
	var s *site
	inSandbox := b.enter(execName, func(e *entrant) (err error) {
		if s, err = b.newSite(); err != nil {
			return err
		}
		e.do = s.timed(times, func() *lab.Cmd { return s.Sbxd("exec", name, "true") }, nil)
		return s.run(s.Sbxd("run", "-d", "--name", name, "--workspace", "none"))
	})
	fromGo := &entrant{name: clientName, err: inSandbox.err, do: func(load.Order) (load.Score, error) {
		c, err := client.New(client.Options{Socket: s.Paths.Socket})
		var values []float64
		for len(values) < times && err == nil {
			begun := time.Now()
			_, err = c.Exec(b.ctx, name, client.ExecOptions{Command: client.Command{Args: []string{"true"}}})
			values = append(values, time.Since(begun).Seconds()*1000)
		}
		if err != nil {
			return load.Score{}, err
		}
		return load.Score{Value: median(values), Units: times}, nil
	}}
	return b.compete([]work{{table{ID: "exec", Title: "Exec of `true`", Unit: "ms", Per: "exec"}, starting.order}}, inRunc, inSandbox, fromGo)
}

// burst starts many at once, and scores the time until the last has ended.
func (b *bench) burst() []table {
	const count = 20
	all := func(s *site, command func(name string) *lab.Cmd, awaitCleanUp func() error) func(load.Order) (load.Score, error) {
		return func(load.Order) (load.Score, error) {
			var starts errgroup.Group
			begun := time.Now()
			for i := range count {
				starts.Go(func() error { return s.run(command(strconv.Itoa(i))) })
			}
			err := starts.Wait()
			return load.Score{Value: time.Since(begun).Seconds() * 1000, Units: count}, errors.Join(err, awaitCleanUp())
		}
	}
	return b.compete([]work{{table{ID: "burst", Title: "A burst of 20 starts, to the last exit", Unit: "ms", Per: "start"}, starting.order}},
		b.enter(runcName, func(e *entrant) error {
			s, err := b.newBundle("true")
			if err != nil {
				return err
			}
			e.do = all(s, func(name string) *lab.Cmd { return s.runc("run", "--bundle", s.path(name), name) }, func() error { return nil })
			for i := range count {
				err = errors.Join(err, s.copyBundle(strconv.Itoa(i)))
			}
			return err
		}),
		b.enter(sbxdName, func(e *entrant) error {
			s, err := b.newSite()
			if err != nil {
				return err
			}
			e.do = all(s, func(string) *lab.Cmd { return s.Sbxd("run", "--workspace", "none", "--allow", allowRule, "true") }, s.awaitCleanUp)
			return s.idle(1)
		}))
}
