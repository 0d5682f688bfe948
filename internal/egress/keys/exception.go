package keys

import (
	"reflect"

	"sbxd/creds"
)

// isExceptionTo reports whether t narrows a wider injection to requests with the placeholder, and differs in nothing
// else. It then takes that one's place, so that a client's own token gets through on those paths.
func (t target) isExceptionTo(wider creds.Injection) bool {
	wider.OnlyPlaceholder = true
	return t.rule.Narrow() && t.injection.Key == wider.Key && reflect.DeepEqual(t.injection, wider)
}
