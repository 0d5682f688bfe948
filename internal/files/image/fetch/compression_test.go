package fetch

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

func TestEachCompressionIsRecognised(t *testing.T) {
	frame := string(zstd.EncodeTo(nil, []byte("BZh")))
	bzipped, err := hex.DecodeString("425a6839314159265359cc01fb1c00000007001000001000402000219819846177245385090cc01fb1c0")
	require.NoError(t, err)
	for _, stored := range []string{
		"BZh", frame, string(bzipped), "\x50\x2a\x4d\x18\x01\x00\x00\x00x" + frame, "\x5f\x2a\x4d\x18\x00\x00\x00\x00" + frame,
	} {
		var plain strings.Builder
		require.NoError(t, decompress(&plain, strings.NewReader(stored)))
		require.Equal(t, "BZh", plain.String())
	}
	require.NoError(t, decompress(&strings.Builder{}, strings.NewReader("")))
	require.ErrorContains(t, decompress(&strings.Builder{}, strings.NewReader("\xfd7zXZ\x00\x00")), "xz")
}
