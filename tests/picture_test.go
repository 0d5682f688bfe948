//go:build picture

package tests

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

// TestDrawThePicture writes the README's picture of `sbxd top`, which watches two sandboxes in the lab.
func TestDrawThePicture(t *testing.T) {
	w := newSerialWorld(t, plain)
	for _, name := range []string{"api", "files", "registry"} {
		w.DNS.Set(name+".example.com", "60 A "+lab.Shared4.String())
	}
	w.Origin.HandleFunc("/stream/{bytes}", func(out http.ResponseWriter, r *http.Request) {
		size := must(strconv.ParseInt(r.PathValue("bytes"), 10, 64))
		for i := 0; i < 600 && r.Context().Err() == nil; i++ {
			io.Copy(out, lab.Content(size))
			http.NewResponseController(out).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	w.host("echo a-made-up-key-for-the-picture | sbxd secret set API_KEY")
	w.host(`sbxd run -d --name build --allow '*.example.com' --deny ads.example.com -- sh -c '
		curl -s https://ads.example.com/
		curl -so /dev/null https://registry.example.com/stream/800000 &
		python3 -c "import urllib.request as r; r.urlopen(\"https://files.example.com/stream/90000\").read()"'`)
	w.host(`sbxd run -d --name agent --secret API_KEY@api.example.com --on-deny ask -- sh -c '
		curl -s https://paste.example.com/ &
		curl -so /dev/null -H "Authorization: Bearer $API_KEY" https://api.example.com/stream/400'`)
	defer w.host("sbxd rm -f build agent")

	await, _ := w.inTop()
	tmux := "tmux -u -S " + w.Dir + "/tmux.sock "
	w.host(tmux + "resize-window -x 88 -y 16")
	await(`(?s)waiting for you.*(example.com +\w+ +\w+ +(kernel|relay) [^\n]*B\n.*){3}q quit\n$`)
	require.NoError(t, os.WriteFile("../docs/top.svg", []byte(drawScreen(w.host(tmux+"capture-pane -p -e"))), 0o644))
}

// screenPart is a change of style, or cells that one space at most separates.
var screenPart = regexp.MustCompile(`\x1b\[([\d;]*)m|[^\x1b ]+(?: [^\x1b ]+)*| +`)

// drawScreen turns tmux's capture into an SVG. Each part has its own position and length, so that the columns line up
// in any font.
func drawScreen(screen string) string {
	const cellWidth, cellHeight, margin = 9, 21, 18
	colours := map[string]string{"31": "#ff7b72", "32": "#7ee787", "33": "#e3b341"}
	var body strings.Builder
	var colour, weight string
	width, y := 0, margin-6
	for line := range strings.SplitSeq("$ sbxd top\n"+strings.TrimRight(screen, "\n"), "\n") {
		x := margin
		y += cellHeight
		for _, part := range screenPart.FindAllStringSubmatch(line, -1) {
			if part[0][0] == '\x1b' {
				for code := range strings.SplitSeq(part[1], ";") {
					switch code {
					case "", "0":
						colour, weight = "", ""
					case "1":
						weight = ` font-weight="bold"`
					case "2":
						weight = ` opacity=".6"`
					case "31", "32", "33":
						colour = fmt.Sprintf(` fill=%q`, colours[code])
					case "39":
						colour = ""
					}
				}
				continue
			}
			length := utf8.RuneCountInString(part[0]) * cellWidth
			if part[0][0] != ' ' {
				fmt.Fprintf(&body, `<text x="%d" y="%d" textLength="%d"%s>%s</text>`+"\n",
					x, y, length, colour+weight, html.EscapeString(part[0]))
			}
			x += length
			width = max(width, x)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">
<rect width="100%%" height="100%%" rx="8" fill="#161b22"/>
<g font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="15" fill="#e6edf3">
%s</g>
</svg>
`, width+margin, y+margin, body.String())
}
