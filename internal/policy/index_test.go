package policy

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestManyPortsOfOneNameAreLookedUpNotScanned(t *testing.T) {
	texts := []string{"ftp.test"}
	for port := 10_000; port < 30_000; port++ {
		texts = append(texts, fmt.Sprintf("ftp.test:%d", port))
	}
	p := build(t, texts...)

	for port, want := range map[uint16][]string{
		443: {"ftp.test"}, 10_000: {"ftp.test:10000", "ftp.test"}, 29_999: {"ftp.test:29999", "ftp.test"},
	} {
		var tried []string
		p.allow.find("ftp.test", port, func(r *Rule) bool { tried = append(tried, r.text); return false })
		require.Equal(t, want, tried)
	}
	openings, _ := p.Openings("ftp.test")
	require.Len(t, openings, 20_002)
	for _, o := range openings {
		require.False(t, o.Inspect, o.Rule)
	}
}
