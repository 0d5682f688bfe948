package main

import (
	"fmt"
	"html"
	"strings"
)

var charted = []string{"bulk", "connect", "latency", "inject-requests", "inject-bulk", "start"}

const (
	panelWidth, panelHeight = 440, 150
	labelWidth, barWidth    = 135, 245
	rowHeight               = 21
)

// chart has a panel for each table, and a bar for each row's ratio.
func (r results) chart() string {
	var panels strings.Builder
	count := 0
	for _, id := range charted {
		if t, ok := r.table(id); ok {
			fmt.Fprintf(&panels, "<g transform=\"translate(%d %d)\">\n%s</g>\n", 15+count%2*panelWidth, 10+count/2*panelHeight, t.panel())
			count++
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>sbxd beside its peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, 2*panelWidth+15, (count+1)/2*panelHeight+10, panels.String())
}

func (t table) panel() string {
	direction := "shorter is better"
	if t.Rate {
		direction = "longer is better"
	}
	text := fmt.Sprintf("<text y=\"16\"><tspan font-size=\"14\" font-weight=\"bold\">%s</tspan> <tspan dx=\"6\" fill=\"#59636e\">%s</tspan></text>\n",
		html.EscapeString(strings.ReplaceAll(t.Title, "`", "")), direction)
	longest := 1.0
	for _, r := range t.Rows {
		ratio, _ := r.ratio(t.Rows[0])
		longest = max(longest, ratio)
	}
	for i, r := range t.Rows {
		ratio, ok := r.ratio(t.Rows[0])
		label, colour, y, width := fmt.Sprintf("%.2f×", ratio), "#8c959f", 28+i*rowHeight, ratio/longest*barWidth
		switch {
		case !ok:
			label = "failed"
		case i == 0:
			colour = "#d1d9e0"
		case r.Name == sbxdName:
			colour = "#0969da"
		}
		text += fmt.Sprintf(`<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.1f" height="15" fill="%s"/><text x="%.1f" y="%[2]d">%[9]s</text>`+"\n",
			labelWidth-8, y+12, html.EscapeString(r.Name), labelWidth, y, width, colour, labelWidth+width+5, label)
	}
	return text
}
