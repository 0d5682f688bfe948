package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbxd/internal/api"
	"sbxd/internal/caller"
)

// imageFlags are the flags of `run` that choose its root.
type imageFlags struct{}

func (f *imageFlags) register(*pflag.FlagSet) {}

// apply sets run.Image, if an image was asked for.
func (f *imageFlags) apply(caller.Caller, *api.Run) error { return nil }

// imageCommand is the hidden command that fetches images.
func imageCommand() *cobra.Command { return &cobra.Command{Use: "__image", Hidden: true} }
