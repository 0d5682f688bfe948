package importer

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// otherKeys takes the keys of a YAML mapping that its struct has no field for.
type otherKeys map[string]yaml.Node

// yamlError words a decoder's error without the names of Go's types.
func yamlError(path string, source []byte, err error) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		text = regexp.MustCompile(`(?s)cannot unmarshal .* into (\[\]|string|)\S*$`).ReplaceAllStringFunc(mismatch.Errors[0],
			func(message string) string {
				switch wanted := message[strings.LastIndexByte(message, ' ')+1:]; {
				case strings.HasPrefix(wanted, "[]"):
					return "expected a list"
				case wanted == "string":
					return "expected one value"
				}
				return "expected keys with values"
			})
	}
	if strings.Contains(text, "alphabetic or numeric") || strings.Contains(text, "unknown anchor") {
		text += "; put quotes around a name that starts with *"
	}
	return fmt.Errorf("%s: not valid: %s%s", path, text, strayText(source))
}

// strayText names the first line that has what copying from a page leaves in YAML, or returns "".
func strayText(source []byte) string {
	for i, line := range strings.Split(string(source), "\n") {
		line = strings.TrimLeft(line, " ")
		switch {
		case strings.HasPrefix(line, "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML takes only spaces", i+1)
		case strings.HasPrefix(line, "\u00a0") || strings.Contains(line, ":\u00a0") || strings.HasPrefix(line, "-\u00a0"):
			return fmt.Sprintf("; line %d has a no-break space, where YAML needs a plain one", i+1)
		case i == 0 && strings.HasPrefix(line, "```"):
			return "; remove the ``` lines around it"
		}
	}
	return ""
}
