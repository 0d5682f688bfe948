package policy

import (
	"fmt"
	"regexp"
)

// OtherFormat is a kind of file that `sbxd policy import` reads. Its value describes it to people.
type OtherFormat string

// The formats.
const (
	SquidConfig    OtherFormat = "a Squid configuration"
	CiliumPolicy   OtherFormat = "a Cilium policy"
	DockerKit      OtherFormat = "a Docker kit"
	ClaudeSettings OtherFormat = "sandbox-runtime or Claude settings"
)

// DetectFormat returns the other tool's format that text seems to have, or "".
func DetectFormat(text []byte) OtherFormat {
	const key = `(?m)(^[ \t-]*|^[^#\n]*[{,]\s*)["']?` // of YAML or JSON
	for _, f := range []struct {
		format OtherFormat
		sign   string
	}{
		{CiliumPolicy, key + `kind["']?\s*:\s*["']?Cilium(Clusterwide)?NetworkPolicy`},
		{DockerKit, key + `schemaVersion["']?\s*:`},
		{ClaudeSettings, `"(allowedDomains|deniedDomains)"\s*:|"(permissions|sandbox)"\s*:\s*\{`},
		{SquidConfig, `(?m)^[ \t]*(acl[ \t]+\S+[ \t]+\S|(http_access|https?_port|ssl_bump)[ \t]+\w|include[ \t]+\S*(/|\.conf))`},
	} {
		// Compiled here, so that a process which never gets this far does not pay for it.
		if regexp.MustCompile(f.sign).Match(text) {
			return f.format
		}
	}
	return ""
}

// pointToImport explains the failure to read a file, if that is another tool's.
func pointToImport(name string, text []byte, err error) error {
	const hint = "it looks like %s, which `sbxd policy import` converts"
	if err == nil {
		return nil
	}
	switch format := DetectFormat(text); format {
	case "":
		return err
	case ClaudeSettings: // a policy is JSON too, so this may be one with a mistake
		return fmt.Errorf("%w\n"+hint, err, format)
	default:
		return fmt.Errorf("%s: "+hint, name, format)
	}
}
