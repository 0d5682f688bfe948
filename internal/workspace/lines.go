package workspace

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sergi/go-diff/diffmatchpatch"

	"sbxd/internal/api"
)

// edit replaces the lines of a base from one index up to another.
type edit struct {
	from, to int
	text     string
}

func splitLines(text []byte) []string { return slices.Collect(strings.Lines(string(text))) }

// editsOf compares lines as characters, one for each distinct line. The library gives up being minimal after a second.
func editsOf(base, changed []string) (edits []edit) {
	const first = 0xe000 // above the surrogates
	symbols := map[string]rune{}
	encode := func(lines []string) (text []rune) {
		for _, line := range lines {
			if symbols[line] == 0 {
				symbols[line] = first + rune(len(symbols))
			}
			text = append(text, symbols[line])
		}
		return text
	}
	a, b := encode(base), encode(changed)
	if first+len(symbols) > unicode.MaxRune {
		return []edit{{0, len(base), strings.Join(changed, "")}}
	}
	at, open := 0, false
	for _, d := range diffmatchpatch.New().DiffMainRunes(a, b, false) {
		n := utf8.RuneCountInString(d.Text)
		if n == 0 {
			continue
		}
		if d.Type != diffmatchpatch.DiffEqual && !open {
			edits = append(edits, edit{from: at, to: at})
		}
		switch open = d.Type != diffmatchpatch.DiffEqual; d.Type {
		case diffmatchpatch.DiffInsert:
			edits[len(edits)-1].text += strings.Join(changed[:n], "")
			changed = changed[n:]
		case diffmatchpatch.DiffDelete:
			edits[len(edits)-1].to += n
			at += n
		default:
			at, changed = at+n, changed[n:]
		}
	}
	return edits
}

// writeHunks writes a unified diff, and counts its lines in summary. A failure to write stays in out.
func writeHunks(out *bufio.Writer, before, after []string, summary *api.FileChange) {
	const context = 3
	shift := 0
	for edits := editsOf(before, after); len(edits) > 0; {
		var body strings.Builder
		write := func(mark string, lines []string) int {
			for _, line := range lines {
				if body.WriteString(mark + line); !strings.HasSuffix(line, "\n") {
					body.WriteString("\n\\ No newline at end of file\n")
				}
			}
			return len(lines)
		}
		start := max(edits[0].from-context, 0)
		at, growth := start, 0
		for ; len(edits) > 0 && edits[0].from-at <= 2*context; edits = edits[1:] {
			e := edits[0]
			write(" ", before[at:e.from])
			removed, added := write("-", before[e.from:e.to]), write("+", splitLines([]byte(e.text)))
			summary.Deletions, summary.Insertions = summary.Deletions+removed, summary.Insertions+added
			at, growth = e.to, growth+added-removed
		}
		size := at + write(" ", before[at:min(at+context, len(before))]) - start
		fmt.Fprintf(out, "@@ -%s +%s @@\n%s", span(start, size), span(start+shift, size+growth), body.String())
		shift += growth
	}
}

func span(start, size int) string {
	if size > 0 {
		start++
	}
	return fmt.Sprintf("%d,%d", start, size)
}
