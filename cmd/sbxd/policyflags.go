package main

import (
	"github.com/spf13/pflag"

	"sbxd/client"
)

// registerPolicyFlags adds the flags that `run`, `open`, `policy check` and `policy set` share.
func registerPolicyFlags(flags *pflag.FlagSet, o *client.PolicyOptions, dir *string) {
	flags.StringArrayVar(&o.Allow, "allow", nil, "allow a `RULE`, such as api.example.com, *.example.com or db.example.com:5432")
	flags.StringArrayVar(&o.Deny, "deny", nil, "deny a `RULE`, whatever else allows it")
	flags.StringArrayVar(&o.AllowFiles, "allow-file", nil, "allow each rule in a `FILE`, one a line")
	flags.StringArrayVar(&o.Files, "policy", nil, "add a policy `FILE`")
	flags.StringArrayVar(&o.Kits, "kit", nil, "add a `KIT`: one that is built in (see sbxd kit ls), or a file or folder")
	flags.StringArrayVar(&o.Secrets, "secret", nil,
		"with `ENV@HOST[,HOST]`, allow the hosts and set ENV to a placeholder that becomes your key on the way to them")
	flags.StringArrayVar(&o.UseSecrets, "use-secret", nil,
		"let a file in the project, or a kit that is not built in, use your key `NAME`")
	flags.BoolVar(&o.Inspect, "inspect", false, "open all TLS in the relay, and check every request")
	flags.StringVar(dir, "dir", "", "the project's `DIR` (default: the current one)")
}
