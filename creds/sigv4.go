package creds

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"
)

// This file computes AWS's Signature Version 4. resign.go decides which requests get one.

const (
	sigV4Algorithm  = "AWS4-HMAC-SHA256"
	sigV4Time       = "20060102T150405Z"
	unsignedPayload = "UNSIGNED-PAYLOAD"
)

// signer signs one request.
type signer struct {
	keys            AWSKeys
	service, region string
	time            time.Time
	headers         []string // the names that the client signed, in lower case
	payload         string   // the body's digest, or a word that stands for it
}

// signHeader puts a signature in the request's header, and returns it.
func (s signer) signHeader(r *http.Request) string {
	r.Header.Set("X-Amz-Date", s.timestamp())
	r.Header.Del("X-Amz-Security-Token")
	if s.keys.SessionToken != "" {
		r.Header.Set("X-Amz-Security-Token", s.keys.SessionToken)
	}
	names := s.signedHeaders(r)
	signature := s.signature(r, names)
	r.Header.Set("Authorization", sigV4Algorithm+" Credential="+s.keys.ID+"/"+s.scope()+
		", SignedHeaders="+strings.Join(names, ";")+", Signature="+signature)
	return signature
}

// signQuery replaces the signature of a presigned URL, and returns the new one.
func (s signer) signQuery(r *http.Request) string {
	names := s.signedHeaders(r)
	pairs := slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
		return slices.Contains([]string{
			"X-Amz-Credential", "X-Amz-Date", "X-Amz-SignedHeaders", "X-Amz-Security-Token", "X-Amz-Signature",
		}, parameterName(pair))
	})
	pairs = append(pairs, "X-Amz-Credential="+awsEscape(s.keys.ID+"/"+s.scope()), "X-Amz-Date="+s.timestamp(),
		"X-Amz-SignedHeaders="+awsEscape(strings.Join(names, ";")))
	if s.keys.SessionToken != "" {
		pairs = append(pairs, "X-Amz-Security-Token="+awsEscape(s.keys.SessionToken))
	}
	r.URL.RawQuery = strings.Join(pairs, "&")
	signature := s.signature(r, names)
	r.URL.RawQuery += "&X-Amz-Signature=" + signature
	return signature
}

func (s signer) timestamp() string { return s.time.UTC().Format(sigV4Time) }

func (s signer) scope() string {
	return s.time.UTC().Format("20060102") + "/" + s.region + "/" + s.service + "/aws4_request"
}

// unsignedHeaders may reach the server in another form than they have here, since net/http writes them itself.
var unsignedHeaders = []string{
	"authorization", "connection", "content-length", "cookie", "expect", "host", "trailer", "transfer-encoding", "user-agent",
}

// signedHeaders returns the host, all of AWS's own headers, and those that the client signed and that are still there.
func (s signer) signedHeaders(r *http.Request) []string {
	names := []string{"host"}
	for name := range r.Header {
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "x-amz-") || slices.Contains(s.headers, name) && !slices.Contains(unsignedHeaders, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (s signer) signature(r *http.Request, names []string) string {
	lines := []string{r.Method, canonicalPath(r.URL, s.service), canonicalQuery(r.URL.RawQuery)}
	for _, name := range names {
		lines = append(lines, name+":"+canonicalHeader(r, name))
	}
	lines = append(lines, "", strings.Join(names, ";"), s.payload)
	toSign := []string{sigV4Algorithm, s.timestamp(), s.scope(), hexDigest([]byte(strings.Join(lines, "\n")))}

	key := []byte("AWS4" + s.keys.Secret)
	for _, text := range append(strings.Split(s.scope(), "/"), strings.Join(toSign, "\n")) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key)
}

func hexDigest(data []byte) string {
	digest := sha256.Sum256(data)
	return hex.EncodeToString(digest[:])
}

func isS3(service string) bool {
	return slices.Contains([]string{"s3", "s3express", "s3-outposts", "s3-object-lambda"}, service)
}

// canonicalPath escapes an S3 path once, and keeps its dots and empty segments, which are part of an object's name.
// Any other service has its path cleaned, and escaped a second time.
func canonicalPath(u *url.URL, service string) string {
	sent, _, _ := strings.Cut(u.RequestURI(), "?")
	if !isS3(service) {
		cleaned := path.Clean(sent)
		if strings.HasSuffix(sent, "/") && cleaned != "/" {
			cleaned += "/"
		}
		sent = cleaned
	}
	segments := strings.Split(sent, "/")
	for i, segment := range segments {
		if isS3(service) {
			segment = unescaped(url.PathUnescape, segment)
		}
		segments[i] = awsEscape(segment)
	}
	return strings.Join(segments, "/")
}

func canonicalQuery(query string) string {
	var pairs [][2]string
	for pair := range strings.SplitSeq(query, "&") {
		if pair != "" {
			name, value, _ := strings.Cut(pair, "=")
			name, value = unescaped(url.QueryUnescape, name), unescaped(url.QueryUnescape, value)
			pairs = append(pairs, [2]string{awsEscape(name), awsEscape(value)})
		}
	}
	slices.SortFunc(pairs, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	texts := make([]string, len(pairs))
	for i, pair := range pairs {
		texts[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(texts, "&")
}

func canonicalHeader(r *http.Request, name string) string {
	if name == "host" {
		return cmp.Or(r.Host, r.URL.Host)
	}
	var values []string
	for _, value := range r.Header.Values(name) {
		words := strings.FieldsFunc(value, func(r rune) bool { return r == ' ' || r == '\t' })
		values = append(values, strings.Join(words, " "))
	}
	return strings.Join(values, ",")
}

// unescaped returns text as it is if it does not decode.
func unescaped(unescape func(string) (string, error), text string) string {
	decoded, err := unescape(text)
	if err != nil {
		return text
	}
	return decoded
}

// awsEscape escapes all but letters, digits and "-._~".
func awsEscape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
