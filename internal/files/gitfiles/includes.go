package gitfiles

import "strings"

// Includes returns the settings that have git read these files.
func Includes(paths []string) string {
	var text strings.Builder
	for _, path := range paths {
		text.WriteString(setting{section: "include", name: "path", value: path}.String())
	}
	return text.String()
}
