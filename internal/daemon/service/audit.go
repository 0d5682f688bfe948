package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/audit"
	"sbxd/internal/sys/caller"
)

func (s *service) audit(conn *api.Conn, who caller.Caller, request *api.Audit) error {
	if request.Sandbox == "" {
		logs, err := s.auditLogs(who.UID, nil)
		for _, log := range logs {
			if err := api.Send(conn, api.Event{Activity: &api.Activity{Log: log.WithRun()}}); err != nil {
				return err
			}
		}
		return err
	}
	log, err := s.findLog(who.UID, request.Sandbox)
	if err != nil {
		return err
	}
	if err := api.Send(conn, api.Event{Activity: &api.Activity{Log: log.WithRun()}}); err != nil {
		return err
	}
	return s.readStarts(whileConnected(conn), log, request, func(r audit.Record) error {
		if request.Denied && r.Kind != audit.Lost && (r.Verdict != audit.Deny || r.Kind == audit.Policy) {
			return nil
		}
		return api.Send(conn, api.Event{Record: &r})
	})
}

// auditLogs lists the logs that the user uid may see, oldest first.
func (s *service) auditLogs(uid int, keep func(sandbox, id string) bool) (all []audit.Log, err error) {
	for _, owner := range visibleUsers(uid, s.paths.Audit(uid)) {
		logs, err := audit.Store{Dir: s.paths.Audit(owner)}.Logs(keep)
		if err != nil {
			return nil, err
		}
		for _, log := range logs {
			log.UID = owner
			all = append(all, log)
		}
	}
	slices.SortStableFunc(all, func(a, b audit.Log) int { return a.Started.Compare(b.Started.Time) })
	return all, nil
}

// findLog returns the latest log with that name, or start of an id. Root finds other users' as it finds their sandboxes.
func (s *service) findLog(uid int, text string) (audit.Log, error) {
	const shortestID = 8
	owner, name, qualified := strings.Cut(text, "/")
	if !qualified {
		owner, name = strconv.Itoa(uid), text
	}
	logs, err := s.auditLogs(uid, func(sandbox, id string) bool {
		return sandbox == name || len(name) >= shortestID && strings.HasPrefix(id, name)
	})
	if err != nil {
		return audit.Log{}, err
	}
	for _, log := range slices.Backward(logs) {
		if strconv.Itoa(log.UID) == owner {
			return log, nil
		}
	}
	switch {
	case len(logs) == 0 || qualified:
		return audit.Log{}, api.Errorf(api.NoSandbox, "there are no records of a sandbox called %.70s; `sbxd audit` lists those that have some", audit.Printable(text))
	case slices.ContainsFunc(logs, func(log audit.Log) bool { return log.UID != logs[0].UID }):
		return audit.Log{}, fmt.Errorf("several users had a sandbox called %s; say whose, as in %d/%[1]s", name, logs[0].UID)
	}
	return logs[len(logs)-1], nil
}

func (s *service) watch(conn *api.Conn, who caller.Caller, request api.Request) error {
	if request.Watch.Sandbox != "" {
		event, err := s.forward(who, request.Watch.Sandbox, request)
		if err != nil {
			return err
		}
		return api.Send(conn, event)
	}
	// Unless it is given a limit, the service would hold every connection of every sandbox at once.
	const mostConns = 1000
	if limit := request.Watch.MaxConns; limit == nil || *limit > mostConns {
		request.Watch.MaxConns = new(mostConns)
	}
	for _, activity := range s.watchAll(who.UID, request.Watch) {
		if err := api.Send(conn, api.Event{Activity: activity}); err != nil {
			return err
		}
	}
	return nil
}

// watchAll leaves out a sandbox that has just begun or ended, or whose supervisor is slow to answer.
func (s *service) watchAll(uid int, request *api.Watch) []*api.Activity {
	const atOnce, timeout = 16, 5 * time.Second
	entries := s.entries(uid)
	all := make([]*api.Activity, len(entries))
	var asking errgroup.Group
	asking.SetLimit(atOnce)
	for i, e := range entries {
		asking.Go(func() error {
			conn, err := api.Dial(s.paths.ControlSocket(s.liveID(e)))
			if err != nil {
				return err
			}
			defer conn.Close()
			if err := conn.SetDeadline(time.Now().Add(timeout)); err != nil {
				return err
			}
			event, err := conn.Ask(api.Request{Watch: request})
			all[i] = event.Activity
			return err
		})
	}
	_ = asking.Wait() // see above
	return slices.DeleteFunc(all, func(a *api.Activity) bool { return a == nil })
}

// readStarts reads a log. If the sandbox was asked for by its name, the logs of its earlier starts come first.
func (s *service) readStarts(ctx context.Context, last audit.Log, request *api.Audit, use func(audit.Record) error) error {
	logs, err := audit.Store{Dir: s.paths.Audit(last.UID)}.Logs(func(sandbox, id string) bool {
		return sandbox == path.Base(request.Sandbox) && id != last.ID && ids.SameSandbox(id, last.ID)
	})
	if err != nil {
		return err
	}
	for _, log := range logs {
		if err := log.Read(ctx, false, use); err != nil && !errors.Is(err, fs.ErrNotExist) { // it may be trimmed meanwhile
			return err
		}
	}
	return last.Read(ctx, request.Follow, use)
}
