package creds

import (
	"net/http"
	"slices"
	"strings"
)

// FindPlaceholder says where a request has the key's placeholder: "the path", "the query", "the header NAME", or "" for
// nowhere. It quotes nothing that a key could have been put into.
func (k *Key) FindPlaceholder(request *http.Request) string {
	if strings.Contains(sentPath(request.URL), k.Placeholder) {
		return "the path"
	}
	var found []string
	for _, p := range placesWith(request, k.Placeholder) {
		if p.header == "" {
			return "the query"
		}
		found = append(found, p.header)
	}
	if found == nil {
		return ""
	}
	return "the header " + slices.Min(found)
}
