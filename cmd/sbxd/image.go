package main

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/image/fetch"
)

// imageFlags are the flags of `run` that choose its root.
type imageFlags struct {
	ref, pull, dockerfile, context, builder string
	flags                                   *pflag.FlagSet
}

func (f *imageFlags) register(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.ref, "image", "", "take the root from `REF`: a name in a registry, oci:DIR, docker-archive:FILE or rootfs:DIR (default: the host's system)")
	flags.StringVar(&f.pull, "pull", "", "`WHEN` to ask the image's registry: missing (the default), always or never")
	flags.StringVar(&f.dockerfile, "dockerfile", "", "build the root from a Dockerfile, `FILE`, outside the sandbox")
	flags.StringVar(&f.context, "context", "", "the `DIR` to build in (default: the Dockerfile's)")
	flags.StringVar(&f.builder, "builder", "", "the `PROGRAM` that builds: buildah, podman or docker (default: the first that you have)")
}

// apply sets run.Image, if an image was asked for.
func (f *imageFlags) apply(who caller.Caller, run *api.Run) (err error) {
	// A script's empty variable must not silently get the host's system.
	if !f.flags.Changed("image") && !f.flags.Changed("dockerfile") && !f.flags.Changed("context") {
		if f.pull != "" || f.builder != "" {
			return errors.New("--pull needs --image or --dockerfile, and --builder the latter")
		}
		return nil
	}
	absolute := func(path string) api.Bytes {
		path, failure := filepath.Abs(who.Expand(path))
		err = errors.Join(err, failure)
		return api.Bytes(path)
	}
	image := &api.Image{Ref: api.Bytes(f.ref), Pull: api.Pull(f.pull), Builder: api.Builder(f.builder), Env: api.Convert[api.Bytes](os.Environ())}
	if transport, where := image.Split(); transport != api.FromRegistry && where != "" {
		image.Ref = api.Bytes(transport) + absolute(where)
	}
	switch {
	case f.dockerfile != "" && f.context != "":
		image.Dockerfile, image.Context = absolute(f.dockerfile), absolute(f.context)
	case f.dockerfile != "":
		image.Dockerfile, image.Context = absolute(f.dockerfile), absolute(filepath.Dir(who.Expand(f.dockerfile)))
	case f.context != "":
		image.Dockerfile, image.Context = absolute(dockerfileIn(who.Expand(f.context))), absolute(f.context)
	}
	run.Image = image
	return errors.Join(err, image.Check())
}

func dockerfileIn(dir string) string {
	for _, name := range []string{"Dockerfile", "Containerfile"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	return filepath.Join(dir, "Dockerfile") // for the error to name
}

// imageCommand is the hidden command that fetches images.
func imageCommand() *cobra.Command {
	return &cobra.Command{Use: fetch.Command, Hidden: true, RunE: func(*cobra.Command, []string) error { return fetch.Main() }}
}
