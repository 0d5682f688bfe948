package main

import (
	"context"
	"encoding/xml"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/bench/load"
)

func TestResultsSurviveAPeerThatFails(t *testing.T) {
	var turns string
	scoring := func(name string, values ...float64) *entrant {
		return &entrant{name: name, do: func(load.Order) (load.Score, error) {
			if turns += name[:1]; len(values) == 0 {
				return load.Score{}, errors.New("it crashed")
			}
			defer func() { values = values[1:] }()
			return load.Score{Value: values[0], Units: 1}, nil
		}}
	}
	b := &bench{ctx: context.Background(), rounds: 3}
	tables := b.compete([]work{{table: table{ID: "paired-bulk", Title: "Bulk", Unit: "MiB/s", Per: "GiB", Rate: true}}},
		scoring(plainName, 1000, 2000, 4000), scoring(sbxdName, 1000, 1500, 4000), scoring("nginx", 1), &entrant{name: "Squid", err: errors.New("absent")})
	require.Equal(t, "psn"+"snp"+"ps", turns)
	require.EqualError(t, tables[0].failures(), "paired-bulk, nginx: it crashed\npaired-bulk, Squid: absent")

	page := read("../" + pageFile)
	t.Chdir(t.TempDir())
	require.NoError(t, errors.Join(os.Mkdir("docs", 0o755), os.Mkdir("bench", 0o755), os.WriteFile(pageFile, []byte(page), 0o644)))
	all := readResults("a machine")
	all.Groups["allow"] = tables
	require.NoError(t, all.write())
	page = read(pageFile)
	// The ratio of the medians would be 0.75.
	for _, text := range []string{"| sbxd | 1,500 | 1,000 to 4,000 | 1.00× |", "| Bulk | 0.97× plain routing | 1.00× | yes |", "| nginx | failed |", "## Method"} {
		require.Contains(t, page, text)
	}
	require.NoError(t, xml.Unmarshal([]byte(read(chartFile)), &struct{}{}))

	require.NoError(t, readResults("a machine").write())
	require.Equal(t, page, read(pageFile))
	require.Empty(t, readResults("another").Groups)
}

func TestTheIntervalOfAHundredRounds(t *testing.T) {
	var r, base row
	for i := range 100 {
		r.Values, base.Values = append(r.Values, float64(100-i)), append(base.Values, 1)
	}
	low, high, ok := r.interval(base)
	require.True(t, ok)
	require.Equal(t, []float64{40, 61}, []float64{low, high}) // the ranks in tables of the sign test
}
