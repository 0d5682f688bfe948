package creds

import (
	"net/http"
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

// restoreInRedirect puts the placeholder back where a redirect repeats a key's place in the path. Masked, it would lead
// nowhere.
func (x *Exchange) restoreInRedirect(header http.Header) {
	for _, i := range x.Injections {
		token, sent := x.tokens[i.Key]
		if location := header.Get("Location"); sent && i.Path != "" && location != "" {
			start := strings.TrimSuffix(i.Path, "/")
			withKey := strings.Replace(start, SecretMark, escapeInPath(token.Value), 1)
			header.Set("Location", strings.Replace(location, withKey, strings.Replace(start, SecretMark, i.Key.Placeholder, 1), 1))
		}
	}
}
