package creds

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
)

// SigV4 makes an Injection sign a request again if its placeholder signed it. The Key's value is an AWSKeys.Value.
//
// A request with another key is left as it is. Its client believes that it is in some other account or role.
type SigV4 struct {
	Service, Region string // each limits the requests that are signed, unless it is empty
	AllowNewKeys    bool   // also sign calls that return real keys
}

// SigningError says why a request cannot be signed again. It was not sent, and trying again will not help.
type SigningError struct{ reason string }

func (e SigningError) Error() string { return e.reason }

func cannotSign(format string, args ...any) error { return SigningError{fmt.Sprintf(format, args...)} }

// clientSignature is what a request's signature says. It is not verified, since the placeholder is no secret.
type clientSignature struct {
	algorithm       string
	keyID           string
	service, region string
	headers         []string
	presigned       url.Values // the query, if the signature is in it
}

func parseSignature(r *http.Request) (s clientSignature) {
	var credential, headers string
	algorithm, rest, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	query := r.URL.Query()
	switch {
	case strings.HasPrefix(algorithm, "AWS4-"):
		s.algorithm = algorithm
		for _, field := range strings.FieldsFunc(rest, func(r rune) bool { return r == ',' || r == ' ' }) {
			switch name, value, _ := strings.Cut(field, "="); name {
			case "Credential":
				credential = value
			case "SignedHeaders":
				headers = value
			}
		}
	case query.Has("X-Amz-Credential"):
		s.algorithm, s.presigned = query.Get("X-Amz-Algorithm"), query
		credential, headers = query.Get("X-Amz-Credential"), query.Get("X-Amz-SignedHeaders")
	case algorithm == "AWS": // version 2
		credential, _, _ = strings.Cut(rest, ":")
	default:
		credential = query.Get("AWSAccessKeyId")
	}
	scope := strings.Split(credential, "/") // the key's id, date, region, service and "aws4_request"
	s.keyID, s.headers = scope[0], strings.Split(strings.ToLower(headers), ";")
	if len(scope) >= 4 { // version 4A has no region
		s.service = scope[len(scope)-2]
	}
	if len(scope) == 5 {
		s.region = scope[2]
	}
	return s
}

func (s clientSignature) check() error {
	unfit := func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }
	switch {
	case strings.HasPrefix(s.algorithm, "AWS4-ECDSA"):
		return cannotSign("the request is signed with SigV4A, which cannot be signed again; " +
			"use a regional endpoint or bucket in place of a multi-region one")
	case s.algorithm != sigV4Algorithm:
		return cannotSign("only AWS Signature Version 4 can be signed again; have the client use it, " +
			"as with signature_version=s3v4")
	case s.service == "" || s.region == "" || strings.ContainsFunc(s.service+s.region, unfit):
		return cannotSign("the request's signature names no region and service; set AWS_REGION")
	}
	return nil
}

// resigning is a request that is ready for its new signature. The zero value leaves a request as it is.
type resigning struct {
	signer    *signer
	presigned bool
	reserved  int64 // of bodyMemory
}

// sign comes after every other change to the request. It returns the signature, which a server may echo.
func (r resigning) sign(request *http.Request) string {
	switch {
	case r.signer == nil:
		return ""
	case r.presigned:
		return r.signer.signQuery(request)
	}
	return r.signer.signHeader(request)
}

func (r resigning) close() { bodyMemory.Release(r.reserved) }

// prepareSigning checks a request that an injection is to sign, and gets its keys and the digest of its body.
// The caller closes the result, even with an error.
func (x *Exchange) prepareSigning(request *http.Request) (r resigning, err error) {
	if !slices.ContainsFunc(x.Injections, func(i Injection) bool { return i.SigV4 != nil }) {
		return r, nil
	}
	client := parseSignature(request)
	injection, err := x.chooseSigning(client)
	if injection == nil {
		return r, err
	}
	s := &signer{service: client.service, region: client.region, headers: client.headers}
	s.payload, err = declaredPayload(request, client)
	if err != nil {
		return r, err
	}
	var body []byte
	if s.payload == "" || !injection.SigV4.AllowNewKeys && hasActionInBody(client.service) {
		body, r.reserved, err = bufferBody(request)
		if err != nil {
			return r, err
		}
		s.payload = cmp.Or(s.payload, hexDigest(body))
	}
	if !injection.SigV4.AllowNewKeys {
		if err := refuseNewKeys(request, client.service, body); err != nil {
			return r, err
		}
	}
	s.keys, err = x.awsKeys(request, injection.Key)
	if err != nil {
		return r, err
	}
	// The workload must not get a signature for the future. A presigned URL keeps its date, so that it expires.
	s.time = time.Now()
	made, err := time.Parse(sigV4Time, client.presigned.Get("X-Amz-Date"))
	if err == nil && made.Before(s.time) {
		s.time = made
	}
	r.signer, r.presigned = s, client.presigned != nil
	if !r.presigned && isS3(s.service) {
		request.Header.Set(payloadHeader, s.payload) // S3 demands it, and curl leaves it out
	}
	return r, nil
}

// chooseSigning returns the last injection that signs for the request's service and region. It returns none and no
// error for a request that no placeholder signed.
func (x *Exchange) chooseSigning(client clientSignature) (*Injection, error) {
	var refusal error
	for _, i := range slices.Backward(x.Injections) {
		if i.SigV4 == nil || i.Key.Placeholder != client.keyID {
			continue
		}
		if err := client.check(); err != nil {
			return nil, err
		}
		if cmp.Or(i.SigV4.Service, client.service) == client.service && cmp.Or(i.SigV4.Region, client.region) == client.region {
			return &i, nil
		}
		refusal = cannotSign(`the credential %s does not sign for the service %.64s in %.64s; `+
			`ask the user to allow that in its "sigv4"`, i.Key.Name, client.service, client.region)
	}
	return nil, refusal
}

func (x *Exchange) awsKeys(request *http.Request, key *Key) (AWSKeys, error) {
	token, err := key.Get(request.Context())
	if err != nil {
		return AWSKeys{}, fmt.Errorf("no key for the credential %s: %w", key.Name, err)
	}
	if token.Permits != nil && !token.Permits(request.URL.Hostname()) {
		return AWSKeys{}, cannotSign("the key %s was stored with --host for other hosts; `sbxd secret ls` shows which", key.Name)
	}
	x.Used, x.tokens[key] = append(x.Used, key.Name), token
	return ParseAWSKeys(token.Value)
}

const payloadHeader = "X-Amz-Content-Sha256"

// declaredPayload returns what the request says of its body, or "" if only the body itself can tell.
// The server checks a declared digest, so such a body is streamed.
func declaredPayload(r *http.Request, client clientSignature) (string, error) {
	payload := cmp.Or(r.Header.Get(payloadHeader), client.presigned.Get(payloadHeader))
	switch {
	case strings.HasSuffix(payload, "-EVENTS") || r.Header.Get("Content-Type") == "application/vnd.amazon.eventstream":
		return "", cannotSign("each event of the request's stream is signed, and cannot be signed again; " +
			"use the operation that takes its input all at once")
	case strings.HasPrefix(payload, "STREAMING-AWS4-"):
		return "", cannotSign("each chunk of the request's body is signed, and cannot be signed again; " +
			"turn off the client's chunked encoding or payload signing, as with chunkedEncodingEnabled(false) in Java")
	case payload == "" && client.presigned != nil && isS3(client.service):
		return unsignedPayload, nil
	}
	return payload, nil
}

// maxSignedBody has room for the largest request that AWS takes without a declared digest, which is Lambda's.
const maxSignedBody = 72 << 20

// bodyMemory bounds the bodies that this process holds at once. Further requests wait.
var bodyMemory = semaphore.NewWeighted(3 * maxSignedBody)

// bufferBody reads the request's body, and puts a copy in its place. The caller releases reserved, even with an error.
func bufferBody(r *http.Request) (body []byte, reserved int64, err error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, 0, nil
	}
	tooLarge := cannotSign("the request's body is over %d MiB, and has no x-amz-content-sha256 header to sign in its place; "+
		"have the client send that header, or upload the data to S3", maxSignedBody>>20)
	reserved = r.ContentLength
	if reserved > maxSignedBody {
		return nil, 0, tooLarge
	} else if reserved <= 0 {
		reserved = maxSignedBody
	}
	if err := bodyMemory.Acquire(r.Context(), reserved); err != nil {
		return nil, 0, err
	}
	body, err = io.ReadAll(io.LimitReader(r.Body, reserved+1))
	size := int64(len(body))
	if err != nil {
		return nil, reserved, fmt.Errorf("read the request's body: %w", err)
	} else if size > reserved {
		return nil, reserved, tooLarge
	}
	bodyMemory.Release(reserved - size)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), size, nil
	if size == 0 {
		r.Body = http.NoBody
	}
	r.Header.Del("Expect") // reading has answered it
	return body, size, nil
}

// dropAWSChecksums removes the checksums of a whole object from a part of it. A widened range may have been all of it.
func dropAWSChecksums(r *http.Response) {
	if r.StatusCode != http.StatusPartialContent {
		return
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Amz-Checksum-") {
			delete(r.Header, name)
		}
	}
}
