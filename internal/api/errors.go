package api

import (
	"errors"
	"fmt"
	"regexp"
	"sync"
)

// Code says what kind of failure an error is, for programs. Most errors have none.
type Code string

// The codes of the last event.
const (
	NoSandbox     Code = "no_sandbox"
	NameTaken     Code = "name_taken"
	NotRunning    Code = "not_running" // it has ended, or has not started yet
	StillRunning  Code = "running"
	Unsaved       Code = "unsaved_changes"
	NotFound      Code = "not_found" // a secret, a key, a volume, a stored policy, or a path to copy
	InUse         Code = "in_use"
	OverLimit     Code = "over_limit"
	OldService    Code = "old_service"
	OldSupervisor Code = "old_supervisor"
)

// The codes of a failure to connect, which are never sent.
const (
	NoService    Code = "no_service"
	NoPermission Code = "no_permission"
)

// Error is a failure with its code. Every failure that the other end reports is one, even if it has no code.
type Error struct {
	Code Code
	Err  error
}

func (e *Error) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// Errorf is fmt.Errorf with a code. The code reaches the client however the error is wrapped on the way.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Errorf(format, args...)}
}

// CodeOf returns the code of err, or "".
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return ""
}

// Failure returns the last event of a request that failed with err.
func Failure(err error) Event { return Event{Error: err.Error(), Code: CodeOf(err)} }

// Err returns the failure that the event reports, or nil.
func (e Event) Err() error {
	if e.Error == "" {
		return nil
	}
	code := e.Code
	if code == "" {
		code = codeOfMessage(e.Error)
	}
	return &Error{code, errors.New(e.Error)}
}

func codeOfMessage(message string) Code {
	for code, pattern := range messagesWithoutCodes() {
		if pattern.MatchString(message) {
			return code
		}
	}
	return ""
}

// messagesWithoutCodes recognises the messages of the first release, which sent no codes. Its services and supervisors
// may still be running, so these patterns must not follow later changes of wording.
var messagesWithoutCodes = sync.OnceValue(func() map[Code]*regexp.Regexp {
	starts := func(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)`) }
	return map[Code]*regexp.Regexp{
		NoSandbox:    starts(`there (is no|are no records of a) sandbox called `),
		NameTaken:    starts(`you have a sandbox called \S+ already;`),
		NotRunning:   starts(`the sandbox \S+ (is not running|is starting or ending|has ended|is still being set up)`),
		StillRunning: starts(`the sandbox \S+ is running;`),
		Unsaved:      starts(`the sandbox \S+ has changes that were not taken out;`),
		NotFound:     starts(`you have no (secret|volume) called `),
		InUse:        starts(`a sandbox is using the volume `),
		OverLimit: starts(`the administrator allows a sandbox |the administrator's limit on your running sandboxes |` +
			`you have \d+ requests open already;`),
		OldService:    starts(`the service (speaks version 1 of the protocol, not [1-9]|does not know this request;)`),
		OldSupervisor: starts(`this sandbox was started by an older sbxd,`),
	}
})
