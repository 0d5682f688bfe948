package main

import (
	"github.com/spf13/pflag"

	"sbxd/client"
)

// markExplicit makes the flags that were given win over a policy's "run", and leaves the others to it.
func markExplicit(flags *pflag.FlagSet, o *client.RunOptions) {
	if !flags.Changed("on-deny") {
		o.OnDeny = ""
	}
	if !flags.Changed("pids") {
		o.PIDs = nil
	}
	for _, setting := range []client.Setting{
		client.SettingMemory, client.SettingCPUs, client.SettingTimeout, client.SettingInspect,
		client.SettingTools, client.SettingSSHAgent, client.SettingAgentSettings, client.SettingDocker, client.SettingNested,
	} {
		if flags.Changed(string(setting)) {
			o.Explicit = append(o.Explicit, setting)
		}
	}
}
