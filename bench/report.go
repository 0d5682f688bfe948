package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

const (
	resultsFile = "bench/results.json"
	pageFile    = "docs/performance.md"
	chartFile   = "docs/performance.svg"
	beginMarker = "<!-- make bench writes the %s from here -->\n"
	endMarker   = "<!-- to here -->\n"
	version     = 1
)

// results has every round, so that one group can be run again alone.
type results struct {
	V       int                `json:"v"`
	Machine string             `json:"machine"`
	Groups  map[string][]table `json:"groups"`
}

// readResults starts afresh unless the last results are from such a machine.
func readResults(machine string) results {
	var r results
	if json.Unmarshal([]byte(read(resultsFile)), &r) != nil || r.V != version || r.Machine != machine || r.Groups == nil {
		return results{version, machine, map[string][]table{}}
	}
	return r
}

func (r results) tables() (all []table) {
	for _, g := range groups {
		all = append(all, r.Groups[g.name]...)
	}
	return all
}

func (r results) table(id string) (table, bool) {
	all := r.tables()
	if i := slices.IndexFunc(all, func(t table) bool { return t.ID == id }); i >= 0 {
		return all[i], true
	}
	return table{}, false
}

func (r results) write() error {
	var tables strings.Builder
	for _, t := range r.tables() {
		tables.WriteString(t.markdown() + "\n")
	}
	page := read(pageFile)
	for part, text := range map[string]string{
		"summary": fmt.Sprintf("Measured on %s.\n\n%s\n![Each result as a ratio to its baseline](performance.svg)\n\n", r.Machine, r.summary()),
		"tables":  tables.String(),
	} {
		begin := fmt.Sprintf(beginMarker, part)
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, endMarker)
		if !found {
			return fmt.Errorf("%s lacks the lines %q and %q, between which the results go", pageFile, begin, endMarker)
		}
		page = before + begin + "\n" + text + endMarker + after
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	data = []byte(strings.ReplaceAll(string(data), `{"name"`, "\n"+`{"name"`) + "\n") // a row a line, for diffs
	return errors.Join(os.WriteFile(resultsFile, data, 0o644), os.WriteFile(pageFile, []byte(page), 0o644),
		os.WriteFile(chartFile, []byte(r.chart()), 0o644))
}

// figure has three significant digits, or all of those before the point.
func figure(x float64) string {
	if x == 0 {
		return "0"
	}
	text := strconv.FormatFloat(x, 'f', min(3, max(0, 2-int(math.Floor(math.Log10(math.Abs(x)))))), 64)
	for at := len(text) - 3; x >= 1000 && at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func seconds(values []float64) string {
	if values == nil {
		return ""
	}
	switch s := median(values); {
	case s >= 1:
		return figure(s) + " s"
	case s >= 1e-3:
		return figure(s*1e3) + " ms"
	default:
		return figure(max(s, 0)*1e6) + " µs"
	}
}

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func header(cells ...string) string {
	return line(cells...) + "|---|" + strings.Repeat("--:|", len(cells)-1) + "\n"
}

func (t table) markdown() string {
	cells := []string{"", t.Unit}
	rounds, lasting := 0, false
	for _, r := range t.Rows {
		rounds, lasting = max(rounds, len(r.Values)), lasting || r.OwnCPU != nil
	}
	if t.Per != "" {
		cells = append(cells, fmt.Sprintf("Range of %d", rounds), "Ratio", "All CPU per "+t.Per)
	}
	if lasting {
		cells = append(cells, "Own CPU per "+t.Per, "Memory, MiB")
	}
	text := "### " + t.Title + "\n\n" + header(cells...)
	for _, r := range t.Rows {
		if r.Values == nil {
			text += line(append([]string{r.Name, "failed"}, make([]string, len(cells)-2)...)...)
			continue
		}
		var ratio, memory string
		if x, ok := r.ratio(t.Rows[0]); ok {
			ratio = fmt.Sprintf("%.2f×", x)
		}
		if r.OwnCPU != nil {
			memory = figure(r.Memory)
		}
		text += line([]string{
			r.Name, figure(median(r.Values)), figure(slices.Min(r.Values)) + " to " + figure(slices.Max(r.Values)), ratio,
			seconds(r.MachineCPU), seconds(r.OwnCPU), memory,
		}[:len(cells)]...)
	}
	return text
}
