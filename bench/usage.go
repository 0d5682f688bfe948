package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// read returns nothing for a process that has gone.
func read(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// field returns the text after "name:" at the start of a line.
func field(text, name string) string {
	if m := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*)`).FindStringSubmatch(text); m != nil {
		return m[1]
	}
	return ""
}

// number reads the number at the start of text, or 0.
func number(text string) float64 {
	text, _, _ = strings.Cut(text, " ")
	n, _ := strconv.ParseFloat(text, 64)
	return n
}

// children maps each process to those that it started.
type children map[int][]int

func listProcesses() children {
	c := children{}
	stats, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range stats {
		stat := read(file)
		if fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(fields) > 1 {
			parent := int(number(fields[1]))
			c[parent] = append(c[parent], int(number(stat)))
		}
	}
	return c
}

// of returns the next generation.
func (c children) of(parents ...int) (pids []int) {
	for _, parent := range parents {
		pids = append(pids, c[parent]...)
	}
	return pids
}

func (c children) tree(pids ...int) []int {
	if len(pids) == 0 {
		return nil
	}
	return slices.Concat(pids, c.tree(c.of(pids...)...))
}

func cpuTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		var t unix.Timespec
		const scheduler = 2 // the clock's id is made as clock_getcpuclockid(3) makes it
		if unix.ClockGettime(int32(^pid<<3|scheduler), &t) == nil {
			total += time.Duration(t.Nano())
		}
	}
	return total
}

// machineCPUTime is the time that the cores were not idle, plus a constant. The kernel times idleness, and only samples the rest.
func machineCPUTime() time.Duration {
	const tick = 10 * time.Millisecond
	stat := read("/proc/stat")
	fields := strings.Fields(stat)
	idle, waiting, stolen := number(fields[4]), number(fields[5]), number(fields[8])
	cores := strings.Count(stat, "\ncpu")
	return time.Duration(cores)*time.Since(epoch) - time.Duration(idle+waiting+stolen)*tick
}

var epoch = time.Now()

var mappedBPFMap = regexp.MustCompile(`(?s)anon_inode:bpf-map\n.*?\nPss:\s*(\d+)`)

// pss is in MiB. It leaves out the BPF maps that are mapped, since bpfMemory counts them.
func pss(pids []int) (total float64) {
	for _, pid := range pids {
		total += number(field(read(fmt.Sprintf("/proc/%d/smaps_rollup", pid)), "Pss")) / 1024
		for _, match := range mappedBPFMap.FindAllStringSubmatch(read(fmt.Sprintf("/proc/%d/smaps", pid)), -1) {
			total -= number(match[1]) / 1024
		}
	}
	return total
}

// bpfMemory is what the kernel holds for the maps and programs that the processes have open, in MiB.
func bpfMemory(pids []int) (total float64) {
	seen := map[string]bool{}
	for _, pid := range pids {
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
		for _, link := range links {
			if target, _ := os.Readlink(link); target == "anon_inode:bpf-map" || target == "anon_inode:bpf-prog" {
				info := read(strings.Replace(link, "/fd/", "/fdinfo/", 1))
				if id := target + field(info, "(?:map|prog)_id"); !seen[id] {
					seen[id], total = true, total+number(field(info, "memlock"))/(1<<20)
				}
			}
		}
	}
	return total
}

func describeMachine() string {
	kernel, _, _ := strings.Cut(strings.TrimSpace(read("/proc/sys/kernel/osrelease")), "-")
	cpus := read("/proc/cpuinfo")
	model := strings.TrimSpace(field(cpus, "model name") + " " + runtime.GOARCH)
	if strings.Contains(field(cpus, "flags"), "hypervisor") {
		model += ", virtual"
	}
	return fmt.Sprintf("%d cores (%s), %.0f GiB, Linux %s, %s", runtime.NumCPU(), model,
		number(field(read("/proc/meminfo"), "MemTotal"))/(1<<20), kernel, runtime.Version())
}
