package creds

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// forms returns the ways in which a server is likely to write a key.
func forms(key string) []string {
	var all []string
	for _, text := range append(base64Forms(key), key) {
		quoted, _ := json.Marshal(text) // every string can be marshalled
		inJSON := string(quoted[1 : len(quoted)-1])
		all = append(all, text, url.QueryEscape(text), url.PathEscape(text), inJSON, strings.ReplaceAll(inJSON, "/", `\/`))
		// A redirect may have the path that it was sent to in its query.
		inPath := escapeInPath(text)
		all = append(all, inPath, url.QueryEscape(inPath), lowerEscapes(url.QueryEscape(text)))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// lowerEscapes writes %3A as %3a.
func lowerEscapes(escaped string) string {
	parts := strings.Split(escaped, "%")
	for i, part := range parts[1:] {
		parts[i+1] = strings.ToLower(part[:2]) + part[2:]
	}
	return strings.Join(parts, "%")
}

// base64Forms returns the characters that depend on the key alone when it is encoded within other text, such as a
// Basic user name of the workload's choice. They differ with the key's offset in a group of three bytes.
func base64Forms(key string) (all []string) {
	const shortest = 4 // anything shorter is in most responses by chance
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), key...))
			from, to := (offset*8+5)/6, (offset+len(key))*8/6
			if to-from >= shortest {
				all = append(all, encoded[from:to])
			}
		}
	}
	return all
}
