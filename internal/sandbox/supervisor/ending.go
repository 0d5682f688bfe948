package supervisor

import (
	"context"
	"errors"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/backend"
)

const (
	signalled  = 128 // plus the signal's number is the status of a command that it ended
	lastSignal = 64
)

// causeOf says what ended a command with that status. Like a shell, it takes a status above 128 for a signal.
func causeOf(status int, timedOut, outOfMemory bool) api.Cause {
	switch {
	case timedOut:
		return api.CauseTimeout
	case status != 0 && outOfMemory:
		return api.CauseMemory
	case status > signalled && status <= signalled+lastSignal:
		return api.CauseSignal
	}
	return ""
}

// recordRun puts the command in the audit log. The status is nil until it has ended.
func (s *sandbox) recordRun(status *int) {
	s.guard.RecordRun(audit.Run{Project: s.spec.Project.Dir, Command: s.spec.Args, Exit: status, Cause: string(s.cause)})
}

// explainStatus tells the client what a status means, if the sandbox's own limits are behind it.
func (c *client) explainStatus(status int, outOfMemory bool) {
	switch {
	case status != 0 && outOfMemory:
		c.notice("a process was killed for want of memory; to allow more, raise --memory")
	case status == signalled+int(syscall.SIGSYS):
		c.notice("a process was killed for a system call of another architecture, as a 32-bit program makes; " +
			"a sandbox runs only 64-bit programs, so use a 64-bit build")
	}
}

// awaitExec returns the last event of a command of `sbxd exec`. kills is the count of OOMKills from before its start.
func (c *client) awaitExec(in *workload, process backend.Process, timeout time.Duration, kills uint64) api.Event {
	running, ended := context.WithCancel(context.Background())
	defer ended()
	if timeout > 0 {
		var release context.CancelFunc
		running, release = context.WithTimeout(running, timeout)
		defer release()
		defer context.AfterFunc(running, func() {
			process.Signal(syscall.SIGTERM, true)
			time.AfterFunc(gracePeriod, func() { process.Signal(syscall.SIGKILL, true) })
		})()
	}
	status := process.Wait()
	timedOut, outOfMemory := errors.Is(running.Err(), context.DeadlineExceeded), in.OOMKills() > kills
	if timedOut {
		status = api.ExitTimeout
		c.notice("the command was stopped at its --timeout of " + timeout.String())
	} else if status == signalled+int(syscall.SIGKILL) && !outOfMemory && in.isEnding(c.present) {
		c.notice(whyKilled(in.Failure()))
	} else {
		c.explainStatus(status, outOfMemory)
	}
	return api.Event{Exit: &status, Cause: causeOf(status, timedOut, outOfMemory)}
}

// whyKilled explains the end of a command that the sandbox took with it. The failure is nil unless its VM broke down.
func whyKilled(failure error) string {
	if failure != nil {
		return "the command was killed because " + failure.Error()
	}
	return "the command was killed because the sandbox stopped, as it does when its own command ends"
}
