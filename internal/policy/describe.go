package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// DescribeRules returns a line for each rule, and for each command of "allowFrom".
func DescribeRules(rules, allowFrom []string) []string {
	lines := slices.Clone(rules)
	for _, command := range allowFrom {
		lines = append(lines, "the hosts that this prints: "+command)
	}
	return lines
}

// Describe says where the key called name comes from by default, and then where it goes.
func (c Credential) Describe(name string) []string {
	from := "from `sbxd secret set " + name + "`"
	if c.Signs() {
		from += " or your AWS keys, from your variables or your profile; inside, placeholders are in AWS's variables"
	} else if len(c.Env) > 0 {
		from += " or your $" + c.Env[0] + "; inside, a placeholder is in $" + strings.Join(c.Env, " and $")
	}
	lines := []string{from}
	for _, i := range c.Inject {
		how := "in place of the placeholder"
		switch {
		case i.SigV4 != nil:
			how = i.SigV4.describe()
		case i.Header != "":
			how = "as " + i.Header + ": " + cmp.Or(i.Value, "{secret}")
		case i.Basic != nil:
			how = fmt.Sprintf("as the Basic password of %q", *i.Basic)
		case i.Query != "":
			how = "as ?" + i.Query + "="
		case i.Path != "":
			how = "in the path, as " + i.Path
		}
		if i.When == WithPlaceholder {
			how += ", if the request has the placeholder"
		}
		lines = append(lines, "to "+i.On+" "+how)
	}
	if c.Unless != "" {
		lines = append(lines, "unless "+c.Unless+" has a key too")
	}
	return lines
}

// Describe says what the setup may reach, and what it runs.
func (s Setup) Describe() (lines []string) {
	for _, line := range DescribeRules(s.Allow, s.AllowFrom) {
		lines = append(lines, "allows "+line)
	}
	for _, command := range s.Run {
		lines = append(lines, strings.Split("$ "+command, "\n")...)
	}
	return lines
}
