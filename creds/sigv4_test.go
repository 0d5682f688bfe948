package creds

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var madeUpAWSKeys = AWSKeys{ID: "AKIDEXAMPLEEXAMPLE", Secret: "made-up/secret+key", SessionToken: "made-up/session+token="}

func signerIn2015(service, payload string) signer {
	at := time.Date(2015, 8, 30, 12, 36, 0, 0, time.UTC)
	return signer{keys: madeUpAWSKeys, service: service, region: "eu-west-1", time: at, payload: payload}
}

// The signatures are those that botocore 1.43 computes.
func TestSignaturesAgreeWithBotocore(t *testing.T) {
	for request, want := range map[string]string{
		"lambda /": "85b60327fdce0d7d691a9fe1ab55031a80966d51894cce9e783c5f25d8640feb",
		"lambda /f/arn%3Aaws%3Af/x%20y/?b=2&a=2&a=1&a-b=%2B%20&empty": "ed54855a13d0d082af3fe92ba5ef6ffa47548db3352ab9608a9185619d93ceb4",

		"lambda /a//b/../c/./d:e":           "c4ff6ee3f3d665c10338f49510c48b6a7ff0acfc8ba5d4feaa198b8a4b852453",
		"s3 /a//b/../%C3%A9%20%2B~?uploads": "37998ef890185e772afc600d37bc77e92d61167b6c532efc67ce5097e26d39d9",
	} {
		service, target, _ := strings.Cut(request, " ")
		r := get(t, "https://aws.test"+target, http.Header{"X-Amz-Meta-A": {"one   two"}})
		if service == "s3" {
			r.Header.Set(payloadHeader, hexDigest(nil))
		}
		require.Equal(t, want, signerIn2015(service, hexDigest(nil)).signHeader(r), request)
	}

	r := get(t, "https://aws.test/a%20b?versionId=1&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Expires=3600&X-Amz-Signature=0", http.Header{})
	signerIn2015("s3", unsignedPayload).signQuery(r)
	require.Equal(t, []string{"0fff7d539faa415fbb2a2e7ca2ccf76dffda03b7f6eea80fed830fc80a61e7ae"}, r.URL.Query()["X-Amz-Signature"])
}
