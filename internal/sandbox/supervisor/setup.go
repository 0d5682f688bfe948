package supervisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"sbxd/internal/audit"
	"sbxd/internal/backend"
	"sbxd/internal/files/cache"
	"sbxd/internal/policy"
	"sbxd/internal/sandbox/setups"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sys/disk"
)

// provision runs the setups that are not cached, and returns the rules for the registry hosts that "allowFrom" finds.
func (s *sandbox) provision() ([]string, error) {
	p := s.spec.Provision
	if len(p.Setups)+len(p.AllowFrom) == 0 {
		return nil, nil
	}
	p.Setups = s.missingSetups()
	all, err := setups.Build(s.stopping, p, s.systemKey(), setupCache{s})
	if err != nil {
		return nil, err
	}
	s.system.Setups = slices.Concat(all.Below, s.system.Setups)
	inputs, err := json.Marshal(all.Inputs)
	if err != nil {
		return nil, err
	}
	tools, err := toolsKey(s.spec.Tools)
	if err != nil {
		return nil, err
	}
	finished := setups.Recipe{Key: cache.Key(s.systemKey(), string(inputs), tools), Inputs: all.Inputs}
	job := setupJob{recipe: finished, user: s.spec.User, withTools: s.spec.Tools != nil}
	if !s.resumed {
		return s.registryHosts(p.AllowFrom, job)
	}
	return s.remainingRegistryHosts(p.AllowFrom, job)
}

// remainingRegistryHosts leaves out the commands that fail. A tool that has gone must not lock a user out of a sandbox.
func (s *sandbox) remainingRegistryHosts(commands []string, job setupJob) (rules []string, err error) {
	for _, command := range commands {
		found, err := s.registryHosts([]string{command}, job)
		if s.stopping.Err() != nil {
			return nil, cmp.Or(err, s.stopping.Err())
		} else if err != nil {
			s.client.notice(fmt.Sprintf("%s starts without a registry, which `sbxd allow %[1]s HOST` adds: %s", s.spec.Name, err))
		}
		rules = append(rules, found...)
	}
	return rules, nil
}

// systemKey identifies the system with the layers that it has so far.
func (s *sandbox) systemKey() string {
	return cache.Key(append([]string{s.system.ID}, s.system.Setups...)...)
}

func (s *sandbox) cache(kind string) cache.Dir {
	return cache.Dir(filepath.Join(s.paths.Cache(s.spec.Caller.UID), kind))
}

// setupCache implements setups.Cache. A layer that it returns stays for as long as the supervisor runs.
type setupCache struct{ *sandbox }

func (c setupCache) Has(key string) bool {
	_, err := os.Stat(filepath.Join(string(c.cache("setup")), key))
	return err == nil
}

func (c setupCache) Get(r setups.Recipe) (string, error) {
	name := audit.Printable(r.Setup.Name)
	shown, end := c.watchSetup(name) // which covers the wait for another sandbox that builds the same layer
	defer end()
	var layer *cache.Entry
	err := c.steps.Do("setup", func() (err error) {
		layer, err = c.cache("setup").Get(c.stopping, r.Key, func(dir string) error { return c.buildLayer(r, dir, shown) })
		return err
	}, func() error { return layer.Close() })
	if err != nil {
		return "", fmt.Errorf("the setup of %s failed, and nothing of it was kept: %w", name, err)
	}
	return layer.Path, nil
}

// buildLayer runs a setup, and moves what it wrote into dir.
func (s *sandbox) buildLayer(r setups.Recipe, dir string, shown *progress) error {
	if r.Retry {
		s.client.notice(fmt.Sprintf(`the setup of %s failed alone, so it runs again with the other kits; `+
			`if it needs one, name that in its "kits"`, shown.name))
	} else {
		s.client.notice(fmt.Sprintf("setting up %s, which later runs will find cached", shown.name))
	}
	job := setupJob{recipe: r, user: spec.Root}
	registries, err := s.registryHosts(r.Setup.AllowFrom, job)
	if err != nil {
		return err
	}
	// Each command has a shell of its own, and the first that fails ends the setup.
	args := []string{"/bin/sh", "-c", `for command; do /bin/sh -ec "$command" || exit; done`, "setup"}
	job.allow, job.args, job.printed = slices.Concat(r.Setup.Allow, registries), append(args, r.Setup.Run...), shown.printed
	return s.runSetup(job, func(ended backend.Instance, _ string) error {
		files, err := ended.SaveTo(dir)
		if err != nil {
			return err
		}
		return setups.WriteManifest(dir, files)
	})
}

// registryHosts returns rules for the URLs that the commands print. Each runs as the job, with nothing allowed.
func (s *sandbox) registryHosts(commands []string, job setupJob) (rules []string, err error) {
	const file = "output"
	for _, command := range commands {
		job.args, job.printed = []string{"/bin/sh", "-c", command}, s.client.progress
		key := cache.Key(job.recipe.Key, job.user.Name, job.user.Home, command)
		entry, err := s.cache("feeds").Get(s.stopping, key, func(dir string) error {
			return s.runSetup(job, func(_ backend.Instance, printed string) error {
				return os.WriteFile(filepath.Join(dir, file), []byte(strings.Join(policy.RegistryHosts(printed), "\n")), 0o600)
			})
		})
		if err != nil {
			return nil, fmt.Errorf(`"allowFrom" could not run %.80q: %w`, command, err)
		}
		text, err := os.ReadFile(filepath.Join(entry.Path, file))
		entry.Close()
		if err != nil {
			return nil, err
		}
		rules = append(rules, strings.Fields(string(text))...)
	}
	return rules, nil
}

// setupJob is a command for an instance that has a recipe's layers and inputs, and neither the caller's files nor keys.
type setupJob struct {
	recipe      setups.Recipe
	user        spec.User
	withTools   bool // it has the caller's tools all the same
	allow, args []string
	printed     func(line string)
}

// runSetup runs a job. If it succeeds, keep gets the instance, which has been destroyed, and the start of the command's
// standard output.
func (s *sandbox) runSetup(job setupJob, keep func(ended backend.Instance, printed string) error) (err error) {
	plan := backend.Plan{Spec: new(*s.spec), User: job.user, System: s.system, WithTools: job.withTools, Scratch: s.scratch("setup")}
	plan.Spec.Provision, plan.System.Setups = job.recipe.Inputs, slices.Concat(job.recipe.Below, s.system.Setups)
	plan.Env, err = s.guard.FilterEnv(append(job.user.Env(job.recipe.Inputs.Env), "DEBIAN_FRONTEND=noninteractive"))
	if err != nil {
		return err
	}
	plan.Access, err = s.guard.AccessWithoutKeys(job.allow)
	if err != nil {
		return err
	}
	if err := disk.RemoveAll(plan.Scratch); err != nil { // an attempt that failed may have left it
		return err
	}
	w, err := s.create(plan)
	if err != nil {
		return err
	}
	printed, err := s.runToEnd(w, job)
	if err := errors.Join(err, w.destroy()); err != nil {
		return err
	}
	return cmp.Or(keep(w.Instance, printed), disk.RemoveAll(plan.Scratch))
}

// runToEnd shows the command's output as progress.
func (s *sandbox) runToEnd(w *workload, job setupJob) (printed string, err error) {
	if !w.HasShell() {
		return "", errors.New("the image has no /bin/sh; choose another, or do without this kit")
	}
	streams, err := w.NewStreams(nil)
	if err != nil {
		return "", err
	}
	defer streams.Close()
	streams.Stdin.Close()
	if _, err := s.run(w, backend.Command{Args: job.args}, streams); err != nil {
		return "", err
	}
	t := transcript{progress: job.printed}
	var reading sync.WaitGroup
	reading.Go(func() { printed = t.read(streams.Stdout) })
	reading.Go(func() { t.read(streams.Stderr) })
	status := s.wait(w)
	reading.Wait()
	s.client.progress("")
	if err := w.Failure(); err != nil {
		return "", err
	}
	if status != 0 {
		return "", fmt.Errorf("it ended with status %d%s", status, strings.Join(t.last, ""))
	}
	return printed, s.stopping.Err()
}
