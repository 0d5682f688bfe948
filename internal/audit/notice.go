package audit

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"sbxd/internal/policy"
)

// Printable escapes whatever in text could drive a terminal, or pass for another line.
func Printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// Target names what a record is about, for people.
func (r Record) Target() string {
	host := r.Name
	if host == "" {
		host = r.Addr.String()
	}
	web := !r.UDP && r.Name != "" && (r.Port == policy.WebTLS.Port || r.Port == policy.WebPlain.Port)
	if r.Port != 0 && !web {
		host = net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
	}
	if r.UDP {
		host = "udp://" + host
	}
	return Printable(host)
}

// Subject is the target, with the method and path if they are why it was refused.
func (r Record) Subject() string {
	rule := r.Remedy + r.Rule
	if _, afterScheme, ok := strings.Cut(rule, "://"); ok && !strings.Contains(rule, " ") {
		rule = afterScheme
	}
	if r.Method != "" && (strings.ContainsAny(rule, " /") || policy.Reason(r.Reason) == policy.AmbiguousPath) {
		return Printable(r.Method) + " " + r.Target() + Printable(r.Path)
	}
	return r.Target()
}

// Why gives the reason for a refusal, for people.
func (r Record) Why() string {
	return Printable(policy.Verdict{Reason: policy.Reason(r.Reason), Rule: r.Rule}.Why())
}

// Advice returns the command that would allow what the record refused, or "".
func (r Record) Advice() string {
	if r.Remedy == "" {
		return ""
	}
	return fmt.Sprintf("sbxd allow %s %s", r.Sandbox, ShellQuote(Printable(r.Remedy)))
}

// ShellQuote makes text one word of a command that a person may paste.
func ShellQuote(text string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.:/@%,=+", r)
	}
	if text != "" && !strings.ContainsFunc(text, special) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Notices turns refusals into one line for each new target. The zero value is ready for use.
type Notices struct {
	seen map[string]bool
}

const maxNotices = 200

// NothingSent is the reason for a connection that ended in the relay before it named a host.
const NothingSent = "nothing sent"

// Line returns the line for r, or "" if none is due.
func (n *Notices) Line(r Record) string {
	// Programs look up their own address, and open connections in advance. Neither refusal is missed.
	harmless := r.Type == "PTR" || r.Reason == NothingSent
	if r.Verdict != Deny || r.Kind == Policy || harmless || len(n.seen) > maxNotices {
		return ""
	}
	target := r.Subject()
	if n.seen[target] {
		return ""
	}
	if n.seen == nil {
		n.seen = map[string]bool{}
	}
	if n.seen[target] = true; len(n.seen) > maxNotices {
		return "more was blocked than is shown here; --audit FILE records it all"
	}
	line := fmt.Sprintf("blocked %s → %s (%s).", Printable(r.Comm), target, r.Why())
	if r.Comm == "" {
		line = fmt.Sprintf("blocked %s (%s).", target, r.Why())
	}
	if advice := r.Advice(); advice != "" {
		line += " To allow: " + advice
	}
	return line
}
