package api

import (
	"errors"
	"path/filepath"
	"strings"
)

// Cause says what ended a command that did not end by itself.
type Cause string

// The causes.
const (
	CauseTimeout Cause = "timeout"
	CauseMemory  Cause = "memory"
	CauseSignal  Cause = "signal"
)

// Check refuses a request that no sandbox could satisfy. The errors name the flags of `sbxd exec`.
func (e *Exec) Check() error { return checkCommand(e.WorkDir, e.TimeoutMS) }

// checkCommand checks what a Run and an Exec have in common.
func checkCommand(workDir Bytes, timeoutMS int64) error {
	switch {
	case workDir != "" && !filepath.IsAbs(string(workDir)) && !strings.HasPrefix(string(workDir)+"/", "~/"):
		return errors.New("-w must be an absolute path, or start with ~/")
	case timeoutMS < 0:
		return errors.New("--timeout must not be negative")
	}
	return nil
}

// Publish publishes a port of a running sandbox. The answer is an event with Published.
type Publish struct {
	Target
	Port
}

// Check refuses a port that cannot be published.
func (p Port) Check() error {
	if p.Port <= 2 || !p.Host.IsValid() {
		return errors.New("a port is published as [ADDR:]HOSTPORT:PORT, as in 8080:80; the sandbox's ports 1 and 2 are sbxd's own")
	}
	return nil
}
