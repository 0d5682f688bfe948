package main

import (
	"fmt"
	"io"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"sbxd/internal/api"
)

func volumeCommand() *cobra.Command {
	return group("volume", "Work with the directories that last between your sandboxes", lister("List your volumes", listVolumes), &cobra.Command{
		Use: "rm NAME...", Short: "Remove volumes, and all that is in them", Args: arguments(1, -1),
		RunE: func(_ *cobra.Command, names []string) error {
			return askEach(names, func(name string) api.Request { return api.Request{Volume: &api.Volume{Action: api.Remove, Name: name}} })
		},
	})
}

func listVolumes(out io.Writer, asJSON bool) error {
	answer, err := ask(api.Request{Volume: &api.Volume{Action: api.List}})
	if err != nil {
		return err
	}
	qualified := qualifier()
	return printList(out, asJSON, "NAME\tSIZE\tCREATED\tIN USE", answer.Volumes, func(v api.VolumeInfo) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s", qualified(v.UID, v.Name), units.BytesSize(float64(v.Bytes)), v.Created.Local().Format(time.DateTime),
			map[bool]string{true: "yes", false: "no"}[v.InUse])
	})
}
