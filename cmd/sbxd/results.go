package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/caller"
	"sbxd/internal/outfile"
)

// results are the files that a run writes for the caller.
type results struct {
	who     caller.Caller
	quiet   bool
	project string
	audit   *os.File
	learner *learner
	patch   *outfile.File // nil for the default
	patched bool
	err     error
}

// openResults finds out before the run whether its results can be written, and keeps them from the sandbox.
func (f *runFlags) openResults(who caller.Caller, project string, run *api.Run) (*results, error) {
	switch {
	case f.detach && f.patch+f.audit+f.learn != "":
		return nil, errors.New("with -d, nothing is there to write --patch, --audit or --learn; use `sbxd diff NAME` and `sbxd audit NAME --json`")
	case f.patch != "" && run.Workspace != api.CopyOnWrite:
		return nil, fmt.Errorf("--patch needs a project that is shared as cow, but the workspace is %s", run.Workspace)
	}
	r := &results{who: who, quiet: f.quiet, project: project}
	open := func(flag, path string, use func(*outfile.File) error) error {
		if path == "" {
			return nil
		}
		file, err := outfile.Open(who, project, path)
		if err == nil {
			run.Outputs = append(run.Outputs, api.Bytes(file.Path))
			err = use(file)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		return nil
	}
	run.Records = f.audit+f.learn != ""
	return r, cmp.Or(
		open("--patch", f.patch, func(file *outfile.File) error { r.patch = file; return nil }),
		open("--learn", f.learn, func(file *outfile.File) (err error) { r.learner, err = startLearning(file, run); return err }),
		open("--audit", f.audit, func(file *outfile.File) (err error) { r.audit, err = file.Append(); return err }))
}

func (r *results) record(record audit.Record) {
	if r.learner != nil {
		r.learner.record(record)
	}
	if r.audit != nil && r.err == nil {
		if err := json.NewEncoder(r.audit).Encode(record); err != nil {
			r.err = fmt.Errorf("the audit file is incomplete: %w", err)
		}
	}
}

// finish returns whatever went wrong with the results.
func (r *results) finish() error {
	if r.patch != nil && !r.patched { // an earlier run's would pass for this one's
		r.err = errors.Join(r.err, r.patch.Remove())
	}
	if r.learner != nil {
		return errors.Join(r.err, r.learner.finish())
	}
	return r.err
}

func (r *results) close() { r.audit.Close() }

func (r *results) saveChanges(changes *api.Changes, files []*os.File) bool {
	c := newChanges(changes, files)
	defer c.close()
	advice, err := r.save(c)
	if r.err = errors.Join(r.err, err); !r.quiet {
		c.summarize(os.Stderr, advice...)
	} else {
		c.warn(os.Stderr)
	}
	return err == nil
}

// save returns the commands that take the changes in.
func (r *results) save(c changes) (advice []string, err error) {
	if len(c.Changed)+len(c.Refs) == 0 {
		return nil, nil
	}
	patch := r.patch
	if patch == nil {
		if patch, err = outfile.Open(r.who, r.project, c.defaultPath(".patch", time.Now())); err != nil {
			return nil, fmt.Errorf("cannot write the patch: %w", err)
		}
	}
	if len(c.Changed) > 0 {
		r.patched = true
		if err := patch.Replace(c.files[api.Patch]); err != nil {
			return nil, fmt.Errorf("cannot write the patch: %w", err)
		}
		advice = []string{"To apply: " + c.git("apply", patch.Path)}
		if c.NeedsMerge != "" {
			advice = []string{"git may refuse the patch, since " + audit.Printable(c.NeedsMerge), "To apply: sbxd apply " + c.Name}
		}
	}
	bundle := patch.Path[:len(patch.Path)-len(filepath.Ext(patch.Path))] + ".bundle"
	if patch.IsStream() || bundle == patch.Path {
		bundle = c.defaultPath(".bundle", time.Now())
	}
	fetch, err := c.saveBundle(r.who, bundle)
	return append(advice, fetch...), err
}
