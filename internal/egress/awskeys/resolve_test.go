package awskeys

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/stretchr/testify/require"
)

const profiles = `[default]
region = eu-west-1
[profile process]
credential_process = "/bin/echo" '{"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s", "Expiration": "2999-01-01T00:00:00Z"}'
[profile garbled]
credential_process = echo hunter2
[profile empty]
defaults_mode = auto
[profile mfa]
role_arn = arn:aws:iam::123456789012:role/dev
source_profile = default
mfa_serial = arn:aws:iam::123456789012:mfa/me
[profile orphan]
role_arn = arn:aws:iam::123456789012:role/dev
source_profile = gone
[profile sso]
sso_session = work
sso_account_id = 123456789012
sso_role_name = dev
[sso-session work]
sso_region = eu-west-1
sso_start_url = https://example.test/start
`

// inMemory is the library's HTTP client, so these tests dial nothing. Of all services it has only SSO.
type inMemory struct{ t *testing.T }

var ssoExpiry = time.Date(2099, 1, 1, 0, 0, 0, 0, time.UTC)

func (c inMemory) Do(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	switch {
	case r.URL.Host == "oidc.eu-west-1.amazonaws.com":
		fmt.Fprint(w, `{"accessToken": "fresh", "expiresIn": 3600, "refreshToken": "next"}`)
	case r.Header.Get("X-Amz-Sso_bearer_token") == "fresh":
		fmt.Fprintf(w, `{"roleCredentials": {"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t", "expiration": %d}}`,
			ssoExpiry.UnixMilli())
	default:
		c.t.Errorf("the library asked for %s", r.URL)
	}
	return w.Result(), nil
}

// newHome leaves the process no AWS settings but the profiles.
func newHome(t *testing.T) string {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	write(t, home+"/.aws/config", profiles)
	write(t, home+"/.aws/credentials", "[default]\naws_access_key_id = file\naws_secret_access_key = hunter2\n")
	return home
}

func write(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func find(t *testing.T, profile string) Found {
	t.Helper()
	found, err := resolve(t.Context(), profile, inMemory{t})
	require.NoError(t, err)
	return found
}

func requireFails(t *testing.T, profile, remedy string) {
	t.Helper()
	_, err := resolve(t.Context(), profile, inMemory{t})
	require.ErrorContains(t, err, remedy)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestKeysAreFoundInAWSsOrder(t *testing.T) {
	home := newHome(t)
	found := find(t, "")
	require.Equal(t, []string{"file", "eu-west-1"}, []string{found.Keys.ID, found.Region})
	require.Equal(t, []string{home + "/.aws/credentials"}, found.Files)
	require.Zero(t, found.Expires)

	t.Setenv("AWS_PROFILE", "process")
	found = find(t, "")
	require.Equal(t, []string{"process", "", "/bin/echo"}, []string{found.Keys.ID, found.Region, found.Program[0]})
	require.Equal(t, 2999, found.Expires.Year())

	t.Setenv("AWS_ACCESS_KEY_ID", "variable")
	requireFails(t, "", "set both or neither")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
	require.Equal(t, "variable", find(t, "").Keys.ID)
	t.Setenv("AWS_CREDENTIAL_EXPIRATION", "2001-01-01T00:00:00+00:00")
	requireFails(t, "", "variables cannot be renewed")
	require.Equal(t, "file", find(t, "default").Keys.ID)
}

func TestAProfileWithoutKeysNamesItsRemedy(t *testing.T) {
	home := newHome(t)
	for profile, remedy := range map[string]string{
		"typo":    "`aws configure list-profiles`",
		"empty":   "`aws configure --profile empty`",
		"garbled": "the credential_process of the AWS profile garbled failed",
		"mfa":     "`aws configure export-credentials --profile mfa`",
		"orphan":  "the source_profile of the AWS profile orphan",
		"sso":     "`aws sso login --profile sso`",
	} {
		requireFails(t, profile, remedy)
	}
	require.NoError(t, os.RemoveAll(home+"/.aws"))
	_, err := resolve(t.Context(), "", inMemory{t})
	require.ErrorIs(t, err, ErrNone)
}

func TestAnExpiredSSOLoginIsRefreshed(t *testing.T) {
	newHome(t)
	cache, err := ssocreds.StandardCachedTokenFilepath("work")
	require.NoError(t, err)
	write(t, cache, `{"accessToken": "old", "expiresAt": "2001-01-01T00:00:00Z",
		"refreshToken": "r", "clientId": "c", "clientSecret": "s"}`)
	found := find(t, "sso")
	require.Equal(t, []string{"sso", "t"}, []string{found.Keys.ID, found.Keys.SessionToken})
	require.True(t, ssoExpiry.Equal(found.Expires))
	require.Contains(t, found.Files, cache)
}
