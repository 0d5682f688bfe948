package creds

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// pieces is a stream that arrives as it is cut.
type pieces [][]byte

func (p *pieces) Read(to []byte) (int, error) {
	if len(*p) == 0 {
		return 0, io.EOF
	}
	n := copy(to, (*p)[0])
	if (*p)[0] = (*p)[0][n:]; len((*p)[0]) == 0 {
		*p = (*p)[1:]
	}
	return n, nil
}

func TestMaskingAnyCutOfAnyStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{1,14}`), 1, 3).Draw(t, "secrets")
			text := strings.Join(rapid.SliceOfN(rapid.OneOf(rapid.SampledFrom(secrets), rapid.StringMatching(`[abc]{0,6}`)), 0, 8).Draw(t, "text"), "")
			var stream pieces
			for rest := []byte(text); len(rest) > 0; {
				n := rapid.IntRange(1, len(rest)).Draw(t, "cut")
				stream, rest = append(stream, rest[:n]), rest[n:]
			}
			body := &maskedBody{ReadCloser: io.NopCloser(&stream), masks: newMasks(secrets)}
			var got bytes.Buffer
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, body, make([]byte, rapid.IntRange(1, 40).Draw(t, "buffer")))
			require.NoError(t, err)

			// Each byte either must be masked, may be (a secret's first few), or must not be.
			must, may := make([]bool, len(text)), make([]bool, len(text))
			for _, secret := range secrets {
				for at := range text {
					for i := 0; i < len(secret) && strings.HasPrefix(text[at:], secret); i++ {
						may[at+i], must[at+i] = true, must[at+i] || i >= min(3, len(secret)/4)
					}
				}
			}
			require.Equal(t, len(text), got.Len())
			for i, c := range got.Bytes() {
				require.True(t, c == '*' && may[i] || c == text[i] && !must[i], "%q became %q", text, got.String())
			}
		}
	})
}

func TestAMessageThatEndsLikeAKeyIsNotHeldUp(t *testing.T) {
	r, w := io.Pipe()
	go w.Write([]byte("high"))
	defer time.AfterFunc(time.Minute, func() { w.CloseWithError(errors.New("it was held up")) }).Stop()
	got := make([]byte, 10)
	n, err := (&maskedBody{ReadCloser: r, masks: newMasks([]string{"ghp_0123456789abcdef"})}).Read(got)
	require.NoError(t, err)
	require.Equal(t, "high", string(got[:n]))
}
