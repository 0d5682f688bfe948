package creds

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// AWSError returns the header and body of an error response that the AWS client which sent r will show to its user.
// Such clients show nothing of plain text. The header is nil if r has no AWS signature in its header.
func AWSError(r *http.Request, code, message string) (header http.Header, body string) {
	if !strings.HasPrefix(r.Header.Get("Authorization"), "AWS") {
		return nil, ""
	}
	client := parseSignature(r)
	header = http.Header{"Content-Type": {"text/xml"}, "X-Amzn-Errortype": {code}}
	inXML := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", code, html.EscapeString(message))
	fields := map[string]string{"__type": code, "message": message}
	isForm := strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") || r.URL.Query().Has("Action")
	switch service := client.service; {
	case r.Header.Get("Smithy-Protocol") == "rpc-v2-cbor":
		header.Set("Content-Type", "application/cbor")
		header.Set("Smithy-Protocol", "rpc-v2-cbor")
		data, _ := cbor.Marshal(fields) // it holds only strings
		return header, string(data)
	case isS3(service) || service == "": // only S3 still takes version 2, which names no service
		return header, inXML
	case service == "ec2":
		return header, "<Response><Errors>" + inXML + "</Errors></Response>"
	case isForm || service == "route53" || service == "cloudfront":
		return header, "<ErrorResponse>" + inXML + "</ErrorResponse>"
	}
	header.Set("Content-Type", "application/json")
	data, _ := json.Marshal(fields) // likewise
	return header, string(data)
}
