package policy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestANameIsReadAsIDNAMapsIt(t *testing.T) {
	pieces := []string{"a", "Z", "0", "-", "_", ".", "xn--", "XN--", "bcher-kva", "ü", "。"}
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8).Draw(t, "pieces"), "") + ".example"
		ascii, mapErr := toASCII.ToASCII(text)
		want, valid := WireName(ascii)
		got, err := parseName(text)
		require.Equal(t, mapErr == nil && valid, err == nil, text)
		if err == nil {
			require.Equal(t, want, got)
		}
	})
}
