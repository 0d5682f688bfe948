package keys

import "sbxd/creds"

// FirstValues returns each key as it was at the start, for masking text that the caller wrote before then.
func (r *Ring) FirstValues() (values []string) {
	for _, held := range r.keys {
		values = append(values, creds.Parts(held.first)...)
	}
	for _, key := range r.leftOut {
		values = append(values, creds.Parts(key.value)...)
	}
	return values
}
