package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sbxd/internal/api"
	"sbxd/internal/backend/engine"
	"sbxd/internal/cli/setup"
	"sbxd/internal/sys/caller"
)

func setupCommand() *cobra.Command {
	var r setup.Runtime
	var undo bool
	var file string
	register := func(name, short string, run func(*cobra.Command) error) *cobra.Command {
		cmd := &cobra.Command{Use: name, Short: short, Args: arguments(0, 0), RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if r.Path, err = runtimePath(); err != nil && !undo {
				return err
			}
			if err := api.CheckName("runtime", r.Name); err != nil {
				return err
			}
			if err = run(cmd); errors.Is(err, fs.ErrPermission) {
				err = fmt.Errorf("%w; run this with sudo", err)
			}
			return err
		}}
		cmd.Flags().BoolVar(&undo, "undo", false, "remove the runtime again")
		cmd.Flags().StringVar(&r.Name, "name", "sbxd", "the runtime's `NAME`")
		return cmd
	}
	docker := register("docker", "Register the runtime sbxd with Docker", func(cmd *cobra.Command) (err error) {
		if r.Policy, err = qualifyPolicy(r.Policy); err != nil {
			return err
		}
		did, err := setup.Docker(file, r, undo)
		if err == nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "sbxd:", did)
		}
		return err
	})
	docker.Flags().StringVar(&r.Policy, "policy", "", "give its containers the stored policy `[USER/]NAME`, unless an annotation chooses another")
	docker.Flags().StringVar(&file, "config-file", "/etc/docker/daemon.json", "Docker's settings `FILE`")
	podman := register("podman", "Register the runtime sbxd with Podman, for you or, as root, for everyone", func(cmd *cobra.Command) error {
		dir, err := "/etc", error(nil)
		if os.Geteuid() != 0 {
			if dir, err = os.UserConfigDir(); err != nil {
				return err
			}
		}
		file := setup.PodmanFile(filepath.Join(dir, "containers"), r)
		_, missing := os.Stat(file)
		if err := setup.Podman(file, r, undo); err != nil {
			return err
		}
		switch {
		case undo && missing != nil:
			fmt.Fprintf(cmd.ErrOrStderr(), "sbxd: there is no %s, so nothing was removed\n", file)
		case undo:
			fmt.Fprintf(cmd.ErrOrStderr(), "sbxd: removed %s, and with it the runtime %s\n", file, r.Name)
		default:
			fmt.Fprintf(cmd.ErrOrStderr(), "sbxd: wrote %s; to use it: podman run --runtime %s --annotation sbxd.policy=NAME IMAGE\n", file, r.Name)
		}
		return nil
	})
	return group("setup", "Have Docker or Podman guard containers with sbxd", docker, podman)
}

// runtimePath returns the link beside this binary.
func runtimePath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := filepath.Join(filepath.Dir(self), engine.Name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("there is no %s; install sbxd, or make it with: ln -s sbxd %[1]s", path)
	}
	return path, nil
}

// qualifyPolicy makes a plain name the policy of whoever typed the command, also under sudo.
func qualifyPolicy(text string) (string, error) {
	_, name, qualified := strings.Cut(text, "/")
	if text == "" {
		return "", nil
	} else if qualified {
		return text, api.CheckName("policy", name)
	}
	who, err := caller.Current()
	return cmp.Or(who.Name, strconv.Itoa(who.UID)) + "/" + text, cmp.Or(err, api.CheckName("policy", text))
}
