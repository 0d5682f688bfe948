package keys

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
)

func TestAWSVariablesInside(t *testing.T) {
	host := newHost(t, "AWS_REGION=us-east-1")
	require.NoError(t, host.Store.Set("aws", "AKIDEXAMPLEEXAMPLE:made-up-secret:made-up-session", nil))
	open := func(limits policy.SigV4) *Ring {
		c := policy.Credential{Inject: []policy.Injection{{On: "*.test", SigV4: &limits}}}
		ring, err := Open(t.Context(), host, map[string]policy.Credential{"aws": c}, nil)
		require.NoError(t, err)
		return ring
	}
	require.Contains(t, open(policy.SigV4{Region: "eu-west-1"}).Defaults, "AWS_REGION=eu-west-1")
	ring := open(policy.SigV4{})
	require.Contains(t, ring.Defaults, "AWS_REGION=us-east-1")
	require.ElementsMatch(t, []string{"AKIDEXAMPLEEXAMPLE", "made-up-secret", "made-up-session"}, ring.FirstValues())

	env, err := ring.Guard([]string{"AWS_ACCESS_KEY_ID=x", "AWS_SESSION_TOKEN=x", "AWS_PROFILE=dev", "AWS_PAGER="})
	require.NoError(t, err)
	require.Equal(t, []string{"AWS_PAGER="}, env)
	for _, part := range ring.FirstValues() {
		_, err = ring.Guard([]string{"COPY=" + part})
		require.ErrorContains(t, err, "COPY would carry the real key")
	}
}

func TestAWSKeysAreNeverSentAsTheyAre(t *testing.T) {
	_, err := openOne(t, newHost(t), &policy.Secret{AWS: &policy.AWS{}})
	require.ErrorContains(t, err, `give its injections "sigv4"`)
}

func signingFor(host string) policy.Credential {
	return policy.Credential{Inject: []policy.Injection{{On: host, SigV4: &policy.SigV4{}}}}
}

func TestEachHostIsSignedForWithItsOwnKeys(t *testing.T) {
	host := newHost(t)
	require.NoError(t, host.Store.Set("a", "ID-OF-A:made-up-secret", nil))
	require.NoError(t, host.Store.Set("b", "ID-OF-B:made-up-secret", nil))
	ring, err := Open(t.Context(), host, map[string]policy.Credential{"a": signingFor("a.test"), "b": signingFor("b.test")}, nil)
	require.NoError(t, err)
	placeholder := signingFor("").Placeholder("a")
	require.Equal(t, []string{"AWS_ACCESS_KEY_ID=" + placeholder, "AWS_SECRET_ACCESS_KEY=" + placeholder}, ring.Env)

	var notices []string
	in := newInjector(t, ring)
	in.Notice = func(line string) { notices = append(notices, line) }
	sentAs := func(address, id string) string {
		header := http.Header{"Authorization": {"AWS4-HMAC-SHA256 Credential=" + id + "/20260101/r/s3/aws4_request, Signature=ab"}}
		return received(t, in, address, header).Header.Get("Authorization")
	}
	require.Contains(t, sentAs("https://a.test/", placeholder), "=ID-OF-A/")
	require.Contains(t, sentAs("https://b.test/", placeholder), "=ID-OF-B/")
	require.Contains(t, sentAs("https://a.test/", "ID-OF-A-ROLE"), "=ID-OF-A-ROLE/")
	require.Empty(t, notices)
	require.Contains(t, sentAs("https://other.test/", placeholder), placeholder)
	require.Len(t, notices, 1)
}

func TestAWSKeysThatGiveWayStayOutside(t *testing.T) {
	host := newHost(t)
	require.NoError(t, host.Store.Set("aws", "AKIDEXAMPLEEXAMPLE:made-up-secret", nil))
	require.NoError(t, host.Store.Set("other", "OTHER:another-secret", nil))
	aws := signingFor("a.test")
	aws.Unless = "other"
	for variables, other := range map[int]policy.Credential{
		0: {Inject: []policy.Injection{{On: "a.test"}}},
		2: signingFor("a.test"),
	} {
		ring, err := Open(t.Context(), host, map[string]policy.Credential{"aws": aws, "other": other}, nil)
		require.NoError(t, err)
		require.Len(t, ring.Env, variables)
		env, err := ring.Guard([]string{"AWS_SECRET_ACCESS_KEY=made-up-secret"})
		require.NoError(t, err)
		require.Empty(t, env)
		_, err = ring.Guard([]string{"COPY=made-up-secret"})
		require.ErrorContains(t, err, "COPY would carry the real key")
		require.Contains(t, ring.FirstValues(), "made-up-secret", "the audit masks it in the command")
	}
}
