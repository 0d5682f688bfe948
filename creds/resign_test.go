package creds

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func signing(limits SigV4) Injection {
	fetch := func(context.Context) (Token, error) { return Token{Value: madeUpAWSKeys.Value()}, nil }
	return Injection{Key: NewKey("aws", placeholder, Source{Fetch: fetch}), SigV4: &limits}
}

// signed returns a request as a client with the placeholder sends it. The header is names and values in turn.
func signed(t *testing.T, service, target, body string, header ...string) *http.Request {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://aws.test"+target, strings.NewReader(body))
	require.NoError(t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	r.Header.Set("Authorization", fmt.Sprintf("%s Credential=%s/20300101/eu-west-1/%s/aws4_request, SignedHeaders=host, Signature=0",
		sigV4Algorithm, placeholder, service))
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	return r
}

func requireNotSent(t *testing.T, r *http.Request, i Injection, why string) {
	t.Helper()
	_, err := exchange(func(*http.Request) *http.Response { panic("sent: " + why) }, i).RoundTrip(r)
	require.ErrorAs(t, err, &SigningError{})
	require.ErrorContains(t, err, why)
}

func requireSigned(t *testing.T, r *http.Request, injections ...Injection) *http.Request {
	t.Helper()
	got := sent(t, r, injections...)
	require.Contains(t, got.Header.Get("Authorization"), "Credential="+madeUpAWSKeys.ID+"/")
	return got
}

func TestWhatCannotBeSignedAgainNamesItsRemedy(t *testing.T) {
	for remedy, header := range map[string][]string{
		"turn off the client's chunked encoding": {payloadHeader, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"},
		"takes its input all at once":            {payloadHeader, "STREAMING-AWS4-HMAC-SHA256-EVENTS"},
		"each event":                             {"Content-Type", "application/vnd.amazon.eventstream"},
		"use a regional endpoint":                {"Authorization", "AWS4-ECDSA-P256-SHA256 Credential=" + placeholder + "/20300101/s3/aws4_request"},
		"signature_version=s3v4":                 {"Authorization", "AWS " + placeholder + ":c2lnbmF0dXJl"},
		"set AWS_REGION":                         {"Authorization", sigV4Algorithm + " Credential=" + placeholder},
	} {
		requireNotSent(t, signed(t, "s3", "/", "body", header...), signing(SigV4{}), remedy)
	}
	large := signed(t, "lambda", "/", "body")
	large.ContentLength = maxSignedBody + 1
	requireNotSent(t, large, signing(SigV4{}), "upload the data to S3")
}

func TestABodyWithADeclaredDigestIsNotRead(t *testing.T) {
	for _, payload := range []string{hexDigest([]byte("body")), unsignedPayload, "STREAMING-UNSIGNED-PAYLOAD-TRAILER"} {
		r := signed(t, "s3", "/", "", payloadHeader, payload)
		body := strings.NewReader("body")
		r.Body, r.ContentLength = io.NopCloser(body), 4
		require.Equal(t, payload, requireSigned(t, r, signing(SigV4{})).Header.Get(payloadHeader))
		require.Equal(t, 4, body.Len())
	}
}

func TestServiceAndRegionLimitSigning(t *testing.T) {
	requireNotSent(t, signed(t, "ec2", "/", ""), signing(SigV4{Service: "s3"}), "the service ec2 in eu-west-1")
	requireNotSent(t, signed(t, "s3", "/", ""), signing(SigV4{Region: "us-east-1"}), "the service s3 in eu-west-1")
	requireSigned(t, signed(t, "s3", "/", ""), signing(SigV4{Service: "s3", Region: "eu-west-1"}), signing(SigV4{Service: "ec2"}))
}

func TestOnlyThePlaceholdersRequestsAreSigned(t *testing.T) {
	for _, authorization := range []string{"", "Bearer " + placeholder, sigV4Algorithm + " Credential=OTHER/20300101/r/s3/aws4_request"} {
		r := signed(t, "s3", "/?text="+placeholder, "", "Authorization", authorization)
		got := sent(t, r, signing(SigV4{}))
		require.Equal(t, r.Header, got.Header)
		require.Equal(t, r.URL, got.URL)
	}
}

func TestCallsThatReturnKeysAreSignedOnlyIfAllowed(t *testing.T) {
	for _, call := range [][]string{ // the service, the target, the body and the header
		{"sts", "/", "Action=AssumeRole&Version=2011-06-15"},
		{"sts", "/?Action=GetSessionToken", ""},
		{"STS", "/", "Action=SomethingNew"},
		{"sts", "/?Action=GetCallerIdentity", "%41ction=GetFederationToken"},
		{"sts", "/", "Action=GetCallerIdentity", "Content-Encoding", "gzip"},
		{"sts", "/", "{}", "X-Amz-Target", "AWSSecurityTokenServiceV20110615.AssumeRole"},
		{"iam", "/", "Action=CreateAccessKey", payloadHeader, unsignedPayload},
		{"s3express", "/?session", ""},
		{"s3", "/v20180820/accessgrantsinstance/dataaccess?target=x", ""},
		{"eks-auth", "/clusters/c/assume-role-for-pod-identity", "{}"},
		{"ssm", "/", "{}", "X-Amz-Target", "AmazonSSM.GetAccessToken"},
		{"gamelift", "/service/GameLift/operation/RequestUploadCredentials", ""},
		{"datazone", "/v2/domains/d/connections/c?withSecret=true", ""},
	} {
		request := func() *http.Request { return signed(t, call[0], call[1], call[2], call[3:]...) }
		requireNotSent(t, request(), signing(SigV4{}), "allowNewKeys")
		requireSigned(t, request(), signing(SigV4{AllowNewKeys: true}))
	}
	for service, body := range map[string]string{"sts": "Action=GetCallerIdentity", "iam": "Action=ListRoles", "ssm": "{}"} {
		got, err := io.ReadAll(requireSigned(t, signed(t, service, "/", body), signing(SigV4{})).Body)
		require.NoError(t, err)
		require.Equal(t, body, string(got))
	}
	require.True(t, bodyMemory.TryAcquire(3*maxSignedBody), "every body's memory has been given back")
	bodyMemory.Release(3 * maxSignedBody)
}

func presigned(t *testing.T, date string) *http.Request {
	return get(t, "https://aws.test/object?"+url.Values{
		"X-Amz-Algorithm": {sigV4Algorithm}, "X-Amz-Date": {date}, "X-Amz-SignedHeaders": {"host"}, "X-Amz-Signature": {"0"},
		"X-Amz-Credential": {placeholder + "/" + date[:8] + "/eu-west-1/s3/aws4_request"},
	}.Encode(), http.Header{})
}

func TestAPresignedURLKeepsItsDateUnlessThatIsToCome(t *testing.T) {
	date := func(asked string) string {
		return sent(t, presigned(t, asked), signing(SigV4{})).URL.Query().Get("X-Amz-Date")
	}
	require.Equal(t, "20150830T123600Z", date("20150830T123600Z"))
	require.LessOrEqual(t, date("29990101T000000Z"), time.Now().UTC().Format(sigV4Time))
}

func TestEchoedAWSKeysAndSignaturesAreMasked(t *testing.T) {
	token := madeUpAWSKeys.SessionToken
	for _, r := range []*http.Request{signed(t, "s3", "/", ""), presigned(t, "20150830T123600Z")} {
		response, err := exchange(func(r *http.Request) *http.Response {
			return respond(http.Header{}, fmt.Sprintf("%s %s %s % x", r.URL, r.Header, madeUpAWSKeys.Secret, "token:"+token))
		}, signing(SigV4{})).RoundTrip(r)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Contains(t, string(body), "Signature="+strings.Repeat("*", 64))
		require.NotRegexp(t, fmt.Sprintf("made-up|%s|% x", madeUpAWSKeys.ID, "made-up"), string(body))
	}
}

func TestAPartOfAnObjectLosesTheChecksumOfAllOfIt(t *testing.T) {
	checksum := func(header ...string) string {
		response, err := exchange(func(r *http.Request) *http.Response {
			all := respond(http.Header{"X-Amz-Checksum-Crc32": {"AAAAAA=="}}, "0123456789")
			if r.Header.Get("Range") != "" {
				all.StatusCode, all.Header["Content-Range"] = http.StatusPartialContent, []string{"bytes 0-9/10"}
			}
			return all
		}, signing(SigV4{})).RoundTrip(signed(t, "s3", "/", "", header...))
		require.NoError(t, err)
		return response.Header.Get("X-Amz-Checksum-Crc32")
	}
	require.NotEmpty(t, checksum())
	require.Empty(t, checksum("Range", "bytes=2-4"))
}
