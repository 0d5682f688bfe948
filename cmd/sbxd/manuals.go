//go:build manuals

package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Built with the tag "manuals", the program writes its man pages and shell completions below the directory that it is
// given, and ends. The tag keeps a Markdown parser out of the real binary.
func init() {
	if err := writeManuals(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

func writeManuals(share string) (err error) {
	in := func(dir, name string) string {
		err = errors.Join(err, os.MkdirAll(filepath.Join(share, dir), 0o755))
		return filepath.Join(share, dir, name)
	}
	bash, zsh, fish := in("bash-completion/completions", "sbxd"), in("zsh/site-functions", "_sbxd"), in("fish/vendor_completions.d", "sbxd.fish")
	pages := in("man/man1", "")
	root := rootCommand()
	root.InitDefaultCompletionCmd()
	root.DisableAutoGenTag = true
	toMarkdown(root)
	return errors.Join(err, root.GenBashCompletionFileV2(bash, true), root.GenZshCompletionFile(zsh), root.GenFishCompletionFile(fish, true),
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "sbxd " + version(), Manual: "sbxd"}, pages))
}

// toMarkdown keeps the stars of a wildcard and the like from being taken for markup.
func toMarkdown(cmd *cobra.Command) {
	escape := strings.NewReplacer("*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`).Replace
	lines, inBlock := strings.Split(cmd.Long, "\n"), false
	for i, line := range lines {
		indented := strings.HasPrefix(line, "  ") || strings.HasPrefix(line, "\t")
		if lines[i] = escape(line); indented { // a table or a command, which is kept as it is
			lines[i] = "    " + line
		}
		if indented != inBlock {
			lines[i], inBlock = "\n"+lines[i], indented
		}
	}
	cmd.Long = strings.Join(lines, "\n")
	cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) {
		name, usage := pflag.UnquoteUsage(flag)
		if name != "" && !slices.Contains([]string{"", "[]", "0", "0s"}, flag.DefValue) {
			usage += " (default: " + flag.DefValue + ")"
		}
		if name != "" {
			flag.DefValue = name
		}
		flag.Usage = "\n> " + escape(usage) // indented, below the flag
	})
	for _, sub := range cmd.Commands() {
		toMarkdown(sub)
	}
}
