package guard

import (
	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

// isQuiet reports whether a policy has asked for no notice of this refusal.
//
// If only some paths of a host are quiet, its lookups and web connections are too, because the refused request follows
// them and has a record of its own. With any other --on-deny than explain, no such record may come.
func isQuiet(quiet policy.QuietTargets, onDeny api.OnDeny, r audit.Record) bool {
	name := policy.Name(r.Name)
	isWeb := !r.UDP && (r.Port == policy.WebTLS.Port || r.Port == policy.WebPlain.Port)
	if onDeny == api.Explain && (r.Kind == audit.DNS || r.Kind == audit.Connect && isWeb) {
		return quiet.Names(name)
	}
	return quiet.Covers(name, r.Path)
}
