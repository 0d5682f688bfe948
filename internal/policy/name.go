package policy

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/idna"
)

// Name is a host name in the one form that is compared: ASCII, lower case, no trailing dot.
type Name string

// HostService stands for the host's loopback. Only a rule that names it opens it.
const HostService Name = "host.sbxd.internal"

// toASCII maps as browsers do, but leaves it to WireName which characters a label may have.
var toASCII = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())

// parseName reads a name as a person writes it.
func parseName(text string) (Name, error) {
	name, ok := WireName(text)
	if !ok || strings.Contains(string(name), "xn--") { // any other name is as toASCII would write it
		ascii, err := toASCII.ToASCII(text)
		if err != nil {
			return "", fmt.Errorf("%q is not a valid host name", text)
		}
		name, ok = WireName(ascii)
	}
	if !ok {
		return "", fmt.Errorf("%q is not a valid host name: labels have 1 to 63 letters, digits, - or _", text)
	}
	if strings.Trim(string(name), "-_.") == "" {
		return "", errors.New("it is no host name; write each rule without a bullet before it")
	}
	if name.Numeric() {
		return "", errors.New("it is neither a name nor an address; write an address like 192.0.2.7")
	}
	return name, nil
}

// WireName reads a name from a DNS question, a TLS hello or a Host header. No rule can allow one that it refuses.
func WireName(text string) (Name, bool) {
	const maxName, maxLabel = 253, 63
	text = strings.TrimSuffix(text, ".")
	if len(text) > maxName {
		return "", false
	}
	for label := range strings.SplitSeq(text, ".") {
		if label == "" || len(label) > maxLabel || strings.ContainsFunc(label, notInLabel) {
			return "", false
		}
	}
	return Name(strings.ToLower(text)), true
}

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// Numeric reports whether the name ends in a number. Many programs read such a name as an IPv4 address.
func (n Name) Numeric() bool {
	last := string(n[strings.LastIndexByte(string(n), '.')+1:])
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(last, "0123456789") == ""
}

func (n Name) firstLabel() string {
	label, _, _ := strings.Cut(string(n), ".")
	return label
}

// parent returns the name without its first label, or "" at the top.
func (n Name) parent() Name {
	_, rest, _ := strings.Cut(string(n), ".")
	return Name(rest)
}
