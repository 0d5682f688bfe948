package creds

import (
	"net/url"
	"strings"
)

// sentPath returns a URL's path as it goes to the server.
func sentPath(u *url.URL) string {
	if u.Opaque != "" {
		return u.Opaque
	}
	return u.EscapedPath()
}

// escapeInPath leaves slashes as they are, since a webhook's key is several segments.
func escapeInPath(key string) string { return (&url.URL{Path: key}).EscapedPath() }

// pathAfter returns what follows the template at the start of path, if the placeholder stands where the template says.
// The template must end where a segment does, so that the workload cannot join text of its own to the key.
func pathAfter(path, template, placeholder string) (rest string, found bool) {
	rest, found = strings.CutPrefix(path, strings.Replace(template, SecretMark, placeholder, 1))
	return rest, found && (rest == "" || rest[0] == '/' || strings.HasSuffix(template, "/"))
}

// setInPath replaces the placeholder at the template's place, and leaves the rest of the path as it was written.
func setInPath(u *url.URL, template, placeholder, key string) {
	rest, found := pathAfter(sentPath(u), template, placeholder)
	if !found {
		return
	}
	path := strings.Replace(template, SecretMark, escapeInPath(key), 1) + rest
	if decoded, err := url.PathUnescape(path); err == nil {
		u.Path, u.RawPath, u.Opaque = decoded, path, ""
	}
	if u.EscapedPath() != path {
		u.Opaque = path
	}
}
