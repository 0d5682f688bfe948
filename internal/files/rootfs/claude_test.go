package rootfs

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestApprovingAKeyKeepsTheRestOfClaudesState(t *testing.T) {
	const key, suffix = "sk-ant-01234567890123456789", `"01234567890123456789"`
	const done = `"customApiKeyResponses":{"approved":[` + suffix + `],"rejected":[]},"hasCompletedOnboarding":true`
	for before, after := range map[string]string{
		``:                                  `{` + done + `}`,
		`{"n": 12345678901234567890}`:       `{` + done + `,"n":12345678901234567890}`,
		`{` + done + `}`:                    ``,
		`{"oauthAccount": {"email": "me"}}`: ``,
		`{"customApiKeyResponses": {"approved": ["a"], "rejected": ["b", ` + suffix + `]}}`: `{"customApiKeyResponses":` +
			`{"approved":["a",` + suffix + `],"rejected":["b"]},"hasCompletedOnboarding":true}`,
	} {
		got, err := withApprovedKey([]byte(before), key)
		require.NoError(t, err, before)
		require.Equal(t, after, string(got), before)
	}
	got, err := withApprovedKey([]byte(`{"theme": "light"}`), "")
	require.NoError(t, err)
	require.Equal(t, `{"hasCompletedOnboarding":true,"theme":"light"}`, string(got))
	for _, damaged := range []string{`{"cut`, `null`, `[]`, `{"customApiKeyResponses": 1}`} {
		_, err := withApprovedKey([]byte(damaged), key)
		require.Error(t, err, damaged)
	}
}
