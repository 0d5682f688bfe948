package audit

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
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

// Size writes a number of bytes for people.
func Size(bytes uint64) string {
	const step = 1000
	size, unit := float64(bytes), 0
	for ; size >= step-0.5; unit++ {
		size /= step
	}
	return fmt.Sprintf("%.3g %s", size, []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}[unit])
}

func (r Record) host() string {
	if r.SSH != nil {
		return sshAgentHost
	}
	if r.Name == "" && r.Addr.IsValid() {
		return r.Addr.String()
	}
	return cmp.Or(r.Name, ".") // a lookup of the root
}

// Target names what a record is about, for people.
func (r Record) Target() string {
	host := r.host()
	web := !r.UDP && r.Name != "" && (r.Port == policy.WebTLS.Port || r.Port == policy.WebPlain.Port)
	if r.Port != 0 && (!web || strings.HasPrefix(r.Remedy, "tcp://")) {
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

// Describe puts the whole record on one line, for people.
func (r Record) Describe() string {
	var what string
	switch r.Kind {
	case Policy:
		what = r.Rule
	case Lost:
		what = fmt.Sprintf("%d records (%s)", r.Count, cmp.Or(r.Reason, "faster than the supervisor"))
		if r.Count == 0 {
			what = "any last records (" + r.Reason + ")"
		}
	default:
		what = r.describeUse()
	}
	return fmt.Sprintf("%s %-7s %-5s %s", r.Time.Local().Format(time.TimeOnly), r.Kind, r.Verdict, Printable(what))
}

func (r Record) describeUse() string {
	if r.SSH != nil {
		return r.describeSSH()
	}
	host := r.host()
	if r.Port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
	}
	words := []string{cmp.Or(r.Comm, "?"), "→", r.Method, host + r.Path, r.Type}
	if r.Status != 0 {
		words = append(words, strconv.Itoa(r.Status))
	}
	if r.Traffic != nil {
		words = append(words, "sent", Size(r.BytesOut)+",", "received", Size(r.BytesIn))
	}
	if r.Verdict == Deny {
		words = append(words, "("+r.Why()+")")
	}
	if r.Error != "" {
		words = append(words, "("+r.Error+")")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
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
	if !r.Refusal() || len(n.seen) > maxNotices {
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
		return "more was blocked than is shown here; to see it: sbxd audit --denied " + r.Sandbox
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
