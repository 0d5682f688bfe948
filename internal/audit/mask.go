package audit

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"sbxd/internal/sys/lazy"
)

const masked = "***"

// keyName matches the name of a variable, a flag or a header whose value is likely to be a key.
const keyName = `[\w.-]*(?:key|token|secret|passw(?:or)?d|passphrase|credential|auth|authorization|cookie|_pat|_pass|_pwd)s?`

// keyPatterns match keys in a command line. The first group of each is what comes before the key.
var keyPatterns = sync.OnceValue(func() (patterns []*regexp.Regexp) {
	const value = `(?:"[^"]*"?|'[^']*'?|[^\s"'&;]+)`
	for _, pattern := range []string{
		`(?i)((?:authorization|cookie): *)[^"'\n]+`,
		`(?i)(\bbearer +)[^\s"']+`,
		`(?i)(` + keyName + `["']?(?:=|: *))` + value,
		`(?i)((?:^|\s)--?` + keyName + ` +)` + value,
		`((?:^|\s)(?:-u *|--user[ =])["']?[^\s:]*:)[^\s"']+`,
		`(://)[^/\s@]+@`,
		`()\b(?:sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|ASIA|AIza|eyJ)[\w.-]{8,}`,
	} {
		patterns = append(patterns, regexp.MustCompile(pattern))
	}
	return patterns
})

var (
	keyFlag  = lazy.Regexp(`(?i)^--?` + keyName + `$`)
	longWord = lazy.Regexp(`[A-Za-z0-9+]{20,}`)
)

// MaskCommand returns a command without the keys that are known, and without whatever is named or shaped like a key.
func MaskCommand(command, keys []string) []string {
	keys = slices.SortedFunc(slices.Values(keys), func(a, b string) int { return len(b) - len(a) }) // one may hold another
	safe := make([]string, len(command))
	for i, arg := range command {
		for _, key := range keys {
			if key != "" {
				arg = strings.ReplaceAll(arg, key, masked)
			}
		}
		if i > 0 && isValueOfKeyFlag(command[i-1], arg) {
			arg = masked
		}
		safe[i] = maskShapes(arg)
	}
	return safe
}

func isValueOfKeyFlag(before, arg string) bool {
	if before == "-u" || before == "--user" {
		return strings.Contains(arg, ":")
	}
	return strings.HasPrefix(before, "-") && !strings.HasPrefix(arg, "--") && keyFlag().MatchString(before)
}

func maskShapes(arg string) string {
	const tooShort = 8 // for a name and a key; most commands then need no pattern compiled
	if len(arg) < tooShort {
		return arg
	}
	const longest = 4096 // more than a log keeps
	arg = arg[:min(len(arg), longest)]
	for _, pattern := range keyPatterns() {
		arg = pattern.ReplaceAllString(arg, "${1}"+masked)
	}
	return longWord().ReplaceAllStringFunc(arg, func(word string) string {
		if strings.ContainsAny(word, "0123456789") {
			return masked
		}
		return word
	})
}
