// Command bench measures sbxd beside its peers in the lab, and writes docs/performance.md. `make bench` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"sbxd/bench/load"
)

// group is a part of the benchmark that can be run alone.
type group struct {
	name string
	run  func(*bench) []table
	// No round begins that would end after this, unless -rounds is given.
	allowance time.Duration
}

var groups = []group{
	{"paired", (*bench).paired, 60 * time.Second},
	{"allow", (*bench).allow, 35 * time.Second},
	{"inject", (*bench).inject, 55 * time.Second},
	{"paths", (*bench).paths, 20 * time.Second},
	{"lookup", (*bench).lookup, 5 * time.Second},
	{"start", (*bench).start, 25 * time.Second},
	{"burst", (*bench).burst, 15 * time.Second},
	{"exec", (*bench).exec, 5 * time.Second},
	{"open", (*bench).open, 10 * time.Second},
	{"snapshot", (*bench).snapshot, 35 * time.Second},
	{"build", (*bench).build, 70 * time.Second},
	{"export", (*bench).export, 80 * time.Second},
	{"caches", (*bench).caches, 5 * time.Second},
	{"memory", (*bench).memory, 10 * time.Second},
	{"vm", (*bench).vm, 45 * time.Second},
	{"containers", (*bench).containers, 75 * time.Second},
	{"scale", (*bench).scale, 110 * time.Second},
}

type bench struct {
	ctx        context.Context
	repo, sbxd string
	rounds     int
	duration   time.Duration
	deadline   time.Time // of the current group, or zero
	keys       keys
	cleanUps   []func() error
}

func main() {
	var err error
	switch args := os.Args[1:]; {
	case slices.Equal(args, []string{"client"}):
		err = load.Client()
	case len(args) == 2 && args[0] == "origin":
		err = load.Serve(args[1])
	default:
		err = run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	var names []string
	for _, g := range groups {
		names = append(names, g.name)
	}
	b := &bench{}
	chosen := flag.String("groups", strings.Join(names, ","), "the `GROUPS` to run; the others keep their last results")
	write := flag.Bool("write", true, "write the results to docs/")
	flag.IntVar(&b.rounds, "rounds", 6, "the number of rounds; if it is not given, a slow machine gets fewer")
	flag.DurationVar(&b.duration, "duration", 500*time.Millisecond, "the length of one measurement of traffic")
	flag.StringVar(&b.sbxd, "sbxd", "build/sbxd", "the `BINARY` to measure")
	flag.Parse()
	unhurried := false
	flag.Visit(func(f *flag.Flag) { unhurried = unhurried || f.Name == "rounds" || f.Name == "duration" })
	wanted := strings.Split(*chosen, ",")
	switch {
	case slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }):
		return fmt.Errorf("-groups takes some of %s", strings.Join(names, ","))
	case b.rounds < 1 || b.duration <= 0 || flag.NArg() > 0:
		return errors.New("-rounds and -duration must be positive, and there are no arguments; see -help")
	case os.Geteuid() != 0:
		return errors.New("the lab needs root; run `make bench`")
	}
	if b.repo, err = os.Getwd(); err != nil {
		return err
	}
	if b.sbxd, err = filepath.Abs(b.sbxd); err != nil {
		return err
	}
	if b.keys, err = newKeys(); err != nil {
		return err
	}
	var stop func()
	b.ctx, stop = signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()

	all := readResults(describeMachine())
	fmt.Printf("%s\n\n", all.Machine)
	var failures error
	for _, g := range groups {
		if !slices.Contains(wanted, g.name) {
			continue
		}
		begun := time.Now()
		if !unhurried {
			b.deadline = begun.Add(g.allowance)
		}
		tables := g.run(b)
		failures = errors.Join(failures, b.cleanUp())
		if b.ctx.Err() != nil {
			return errors.Join(failures, errors.New("interrupted"))
		}
		for _, t := range tables {
			fmt.Println(t.markdown())
			failures = errors.Join(failures, t.failures())
		}
		fmt.Fprintf(os.Stderr, "(%s took %s)\n\n", g.name, time.Since(begun).Round(time.Second))
		if all.Groups[g.name] = tables; *write {
			failures = errors.Join(failures, all.write())
		}
	}
	fmt.Println(all.summary())
	return failures
}

// later has f run when the group ends.
func (b *bench) later(f func() error) { b.cleanUps = append(b.cleanUps, f) }

func (b *bench) cleanUp() (err error) {
	for _, f := range slices.Backward(b.cleanUps) {
		err = errors.Join(err, f())
	}
	b.cleanUps = nil
	return err
}
