package creds

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestSkippingBinaryDataMissesNoSecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{15,40}é?`), 1, 3).Draw(t, "secrets")
		m := newMasks(secrets)
		for gap := range 80 {
			var data []byte
			for len(data) < 2<<10 {
				for _, secret := range secrets {
					data = append(append(data, bytes.Repeat([]byte{0xff}, gap)...), secret...)
				}
			}
			got, want := bytes.Clone(data), bytes.Clone(data)
			overwrite(got, 0, m.find(data))
			overwrite(want, 0, m.findIn(data, 0, nil))
			require.Equal(t, want, got)
		}
	})
}
