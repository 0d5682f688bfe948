package main

import (
	"errors"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/outfile"
)

// learner serves --learn.
type learner struct{}

// startLearning may change the run, which has not been sent yet.
func startLearning(*outfile.File, *api.Run) (*learner, error) {
	return nil, errors.New("not supported")
}

func (l *learner) record(audit.Record) {}

// finish is called when the sandbox has ended.
func (l *learner) finish() error { return nil }
