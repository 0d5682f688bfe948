package main

import (
	"fmt"
	"slices"
)

// The rows that targets name.
const (
	sbxdName      = "sbxd"
	plainName     = "plain routing"
	runcName      = "runc, no network"
	hostName      = "the host"
	aloneName     = "1 sandbox"
	manyRulesName = "50,000 rules"
	crowdName     = "200 sandboxes"
)

// target evaluates one table.
type target struct {
	table, goal string
	evaluate    func(table) (result string, met, measured bool)
}

var targets = []target{
	{"paired-bulk", "0.97× plain routing", within(0.97, sbxdName, plainName)},
	{"paired-connect", "0.97× plain routing", within(0.97, sbxdName, plainName)},
	{"latency", "1.1× plain routing", within(1.1, sbxdName, plainName)},
	{"inject-requests", "2× Squid", within(2, sbxdName, "Squid")},
	{"inject-bulk", "1× nginx", within(1, sbxdName, "nginx")},
	{"paths-latency", "1.2× one rule", within(1.2, manyPathsName, onePathName)},
	{"lookup", "300 µs added", func(t table) (string, bool, bool) {
		added, ok := t.row(sbxdName).against(t.Rows[0], func(value, base float64) float64 { return value - base })
		return figure(added) + " µs", added <= 300, ok
	}},
	{"start", "1.2× runc", within(1.2, sbxdName, runcName)},
	{"start", "with 50,000 rules, 2× one rule", within(2, manyRulesName, sbxdName)},
	{"exec", "0.5× `runc exec`", within(0.5, execName, runcExecName)},
	{"open", "1× run", within(1, openName, runName)},
	{"stopped", "none", isNone},
	{"snapshot", "the first adds 1.5× `cp -al`", addsAtMost(1.5, firstStartName, linkAllName)},
	{"snapshot", "a later one adds 2× `find`", addsAtMost(2, laterStartName, statAllName)},
	{"build", "1.1× the host", within(1.1, sbxdName, hostName)},
	{"export", "1.5× git", within(1.5, sbxdName, gitName)},
	{"export-deep", "1.5× git", within(1.5, sbxdName, gitName)},
	{"export-files", "12× the time", within(12, manyFilesName, fewFilesName)},
	{"export-refs", "12× the time", within(12, manyRefsName, fewRefsName)},
	{"caches", "none the second time", downloadsNothing},
	{"memory", "10 MiB", func(t table) (string, bool, bool) {
		values := t.row(sbxdName).Values
		if values == nil {
			return "", false, false
		}
		return figure(values[0]) + " MiB", values[0] <= 10, true
	}},
	{"vm-boot", "1.2× bare QEMU", within(1.2, sbxdName, bareName)},
	{"container-bulk", "0.95× plain runc", within(0.95, sbxdName, plainRuncName)},
	{"container-connect", "0.95× plain runc", within(0.95, sbxdName, plainRuncName)},
	{"container-start", "1.3× plain runc", within(1.3, sbxdName, plainRuncName)},
	{"scale-latency", "1.1× 1 sandbox, at worst", func(t table) (string, bool, bool) {
		worst := 0.0
		for _, r := range t.Rows[1:] {
			ratio, ok := r.ratio(t.Rows[0])
			if worst = max(worst, ratio); !ok {
				return "", false, false
			}
		}
		return fmt.Sprintf("%.2f×", worst), worst <= 1.1, true
	}},
	{"scale-start", "1.5× from 1 sandbox to 200", within(1.5, crowdName, aloneName)},
}

func (t table) row(name string) row {
	if i := slices.IndexFunc(t.Rows, func(r row) bool { return r.Name == name }); i >= 0 {
		return t.Rows[i]
	}
	return row{}
}

// within wants the ratio of two rows to be limit or better.
func within(limit float64, name, base string) func(table) (string, bool, bool) {
	return func(t table) (string, bool, bool) {
		ratio, ok := t.row(name).ratio(t.row(base))
		result := fmt.Sprintf("%.2f×", ratio)
		if low, high, known := t.row(name).interval(t.row(base)); known {
			result += fmt.Sprintf(" (%.2f to %.2f)", low, high)
		}
		return result, t.Rate && ratio >= limit || !t.Rate && ratio <= limit, ok
	}
}

func (r results) summary() string {
	text := line("Work", "Target", "sbxd", "Met") + "|---|---|--:|---|\n"
	for _, target := range targets {
		if t, ok := r.table(target.table); ok {
			switch result, met, measured := target.evaluate(t); {
			case !measured:
				text += line(t.Title, target.goal, "failed", "")
			case met:
				text += line(t.Title, target.goal, result, "yes")
			default:
				text += line(t.Title, target.goal, result, "no")
			}
		}
	}
	return text
}
