package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sbxd/client"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
	"sbxd/internal/sys/caller"
)

type kitInfo struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

func kitCommand() *cobra.Command {
	row := func(k kitInfo) string { return k.Name + "\t" + k.Description }
	list := lister("List the kits that are built in", "NAME\tDESCRIPTION", listKits, row)
	return group("kit", "See what kits open", list, &cobra.Command{
		Use: "show KIT", Short: "Say what a kit opens and installs, and which key goes where", Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return showKit(cmd.OutOrStdout(), args[0]) },
	})
}

func listKits(*client.Client, context.Context) ([]kitInfo, error) {
	var kits []kitInfo
	for _, name := range policy.BuiltInKits() {
		kit, err := new(policy.Loader).LoadKit(name)
		if err != nil {
			return nil, err
		}
		kits = append(kits, kitInfo{name, kit.Description})
	}
	return kits, nil
}

func showKit(out io.Writer, name string) error {
	who, err := caller.Current()
	if err != nil {
		return err
	}
	all := &policy.Loader{Home: who.Home}
	var own *policy.File
	if err := who.Do(func() (err error) { own, err = all.LoadKit(name); return err }); err != nil {
		return err
	}
	fmt.Fprintln(out, audit.Printable(strings.TrimSuffix(name+": "+own.Description, ": ")))
	section := func(title string, lines ...string) {
		if len(lines) > 0 {
			fmt.Fprintf(out, "\n%s\n", audit.Printable(title))
		}
		for _, line := range lines {
			fmt.Fprintln(out, " ", audit.Printable(line))
		}
	}
	section("Allows", policy.DescribeRules(policy.Texts(all.Allow), all.AllowFrom)...)
	section("Denies", policy.Texts(all.Deny)...)
	section("Gives no notice of refusing", all.Quiet...)
	for _, key := range slices.Sorted(maps.Keys(all.Credentials)) {
		section("Sends your key "+key+map[bool]string{true: ", if you have one"}[all.Credentials[key].Optional], all.Credentials[key].Describe(key)...)
	}
	for _, setup := range all.Setups {
		section("Sets up once, for "+setup.Name, setup.Describe()...)
	}
	var env, files, volumes, caches []string
	for _, variable := range slices.Sorted(maps.Keys(all.Env)) {
		env = append(env, variable+"="+all.Env[variable])
	}
	for _, f := range all.Files {
		files = append(files, f.Target)
	}
	for _, v := range all.Volumes {
		volumes = append(volumes, v.Target+" in the volume "+v.Name)
	}
	for _, c := range all.Caches {
		caches = append(caches, c.Target)
	}
	section("Runs inside at each start", strings.FieldsFunc(strings.Join(all.OnStart, "\n"), func(r rune) bool { return r == '\n' })...)
	section("Sets", env...)
	section("Writes", files...)
	section("Keeps between runs", volumes...)
	section("Caches for each project", caches...)
	section("Brings in with --agent-settings", all.AgentSettings...)
	if all.Command != nil {
		var words []string
		for _, word := range all.Command {
			words = append(words, audit.ShellQuote(word))
		}
		section("Runs", strings.Join(words, " "))
	}
	return nil
}
