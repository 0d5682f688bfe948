package creds

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASpentRefreshTokenIsNotSentAgainWhileItsKeyStillHasIt(t *testing.T) {
	var sent, stored []string
	source := OAuth2{
		TokenURL: "https://login.test/token", ClientID: "app",
		RefreshToken: NewKey("", "", Source{
			Fetch: func(context.Context) (Token, error) { return Token{Value: "refresh-0"}, nil },
		}),
		Rotated: func(token string) error { stored = append(stored, token); return nil },
		Transport: server(func(r *http.Request) *http.Response {
			sent = append(sent, r.PostFormValue("refresh_token"))
			return respond(http.Header{"Content-Type": {"application/json"}},
				fmt.Sprintf(`{"access_token": "access", "refresh_token": "refresh-%d"}`, len(sent)))
		}),
	}.Source()
	for range 3 {
		_, err := source.Fetch(t.Context())
		require.NoError(t, err)
	}
	require.Equal(t, []string{"refresh-0", "refresh-1", "refresh-2"}, sent)
	require.Equal(t, []string{"refresh-1", "refresh-2", "refresh-3"}, stored)
}
