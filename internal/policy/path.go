package policy

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"sbxd/internal/sys/lazy"
)

// pathPattern is a rule's path, as decoded segments. Nil matches every path.
type pathPattern []string

func parsePathPattern(text string) (pathPattern, error) {
	if strings.ContainsAny(text, "?#") {
		return nil, errors.New("a rule ends with its path; it has no query or fragment")
	}
	var pattern pathPattern
	for raw := range strings.SplitSeq(text, "/") {
		decoded, err := url.PathUnescape(raw)
		if err != nil || unreadable(decoded) {
			return nil, errors.New("the path has a bad % escape, a backslash or a control character")
		}
		for segment := range strings.SplitSeq(decoded, "/") {
			switch {
			case segment == "." || segment == "..":
				return nil, errors.New("the path has a . or .. segment")
			case segment != "**" && strings.Contains(segment, "**"):
				return nil, errors.New("** must be a whole segment, as in /v1/**")
			case segment != "":
				pattern = append(pattern, segment)
			}
		}
	}
	if slices.Equal(pattern, pathPattern{"**"}) {
		return nil, nil
	}
	return pattern, nil
}

func (p pathPattern) String() string {
	var b strings.Builder
	for _, segment := range p {
		b.WriteString("/" + strings.ReplaceAll(url.PathEscape(segment), "%2A", "*"))
	}
	return b.String()
}

func (p pathPattern) match(segments []string, same func(a, b rune) bool) bool {
	return glob(p, segments, "**", func(pattern, segment string) bool {
		return glob([]rune(pattern), []rune(segment), '*', same)
	})
}

// glob matches items against a pattern in which star stands for any run of them, in quadratic time at worst.
func glob[T comparable](pattern, items []T, star T, same func(pattern, item T) bool) bool {
	p, i, lastStar, retry := 0, 0, -1, 0
	for i < len(items) {
		switch {
		case p < len(pattern) && pattern[p] == star:
			lastStar, retry = p, i
			p++
		case p < len(pattern) && same(pattern[p], items[i]):
			p, i = p+1, i+1
		case lastStar >= 0:
			retry++
			p, i = lastStar+1, retry
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[p:], func(t T) bool { return t != star })
}

var escapedTwice = lazy.Regexp(`(?i)%(2e|2f|5c|25|00)`)

func unreadable(decoded string) bool {
	return strings.ContainsFunc(decoded, func(r rune) bool { return r < ' ' || r == 0x7f || r == '\\' }) ||
		strings.ToValidUTF8(decoded, "") != decoded || escapedTwice().MatchString(decoded)
}

// readings returns each way in which a server might split a request's path into segments, or nil if the path is too
// ambiguous even for that. The path is sent on as it came, so a rule must hold for all of them.
func readings(path string) [][]string {
	if !strings.HasPrefix(path, "/") || strings.Contains(path, "#") {
		return nil
	}
	var whole, split, bare, resolved []string
	simple := !strings.Contains(path, "//")
	for raw := range strings.SplitSeq(path, "/") {
		segment, err := url.PathUnescape(raw)
		if err != nil || unreadable(segment) {
			return nil
		}
		if raw == "" || raw == "." {
			continue
		}
		whole = append(whole, segment)
		if raw == ".." {
			resolved = resolved[:max(len(resolved)-1, 0)]
		} else {
			resolved = append(resolved, segment)
		}
		simple = simple && !strings.ContainsAny(segment, "/;")
		for part := range strings.SplitSeq(segment, "/") {
			name, _, _ := strings.Cut(part, ";") // some servers drop parameters
			if trimmed := strings.TrimSpace(name); raw != ".." && (trimmed == "." || trimmed == "..") {
				return nil
			}
			split, bare = appendSegment(split, part), appendSegment(bare, name)
		}
	}
	if !simple && slices.Contains(whole, "..") {
		return nil
	}
	return slices.CompactFunc([][]string{whole, resolved, split, bare}, slices.Equal)
}

func appendSegment(segments []string, segment string) []string {
	if segment == "" {
		return segments
	}
	return append(segments, segment)
}
