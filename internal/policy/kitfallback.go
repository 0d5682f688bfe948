package policy

import (
	"maps"
	"slices"
)

// WithoutKitConveniences takes out what built-in kits say in "onStart" and "unless". They also work without that, and an
// older service knows neither. What other files say there stays.
func WithoutKitConveniences(onStart []string, credentials map[string]Credential) ([]string, map[string]Credential) {
	onStart, credentials = slices.Clone(onStart), maps.Clone(credentials)
	for _, kit := range BuiltInKits() {
		var l Loader
		_, _ = l.LoadKit(kit) // a test loads each
		onStart = slices.DeleteFunc(onStart, func(command string) bool { return slices.Contains(l.OnStart, command) })
		for name, c := range credentials {
			if c.Unless == l.Credentials[name].Unless {
				c.Unless = ""
				credentials[name] = c
			}
		}
	}
	if len(onStart) == 0 {
		onStart = nil
	}
	return onStart, credentials
}
