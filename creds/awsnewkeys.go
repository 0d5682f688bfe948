package creds

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Some calls answer with new keys, which cannot be masked and which work outside the sandbox. They are known by the
// service in the signature, which AWS checks, and not by the host, of which each service has many.

// harmlessSTSActions are all of STS's actions that return no key or token.
var harmlessSTSActions = []string{"GetCallerIdentity", "GetAccessKeyInfo", "DecodeAuthorizationMessage"}

// iamActionsWithKeys return a key, or set a password that the workload chose.
var iamActionsWithKeys = []string{
	"CreateAccessKey", "CreateLoginProfile", "UpdateLoginProfile",
	"CreateServiceSpecificCredential", "ResetServiceSpecificCredential",
}

// otherCallsWithKeys has, by service, the other signed operations whose answer has a secret key in AWS's API models.
// Each is written as its request names it: by its own name, or by a segment of its path, or by a query parameter.
var otherCallsWithKeys = map[string]string{
	"codepipeline": "GetJobDetails GetThirdPartyJobDetails PollForJobs",
	"datazone":     "credentials withSecret",
	"deadline":     "read-roles fleet-roles user-roles queue-roles",
	"eks-auth":     "assume-role-for-pod-identity",
	"finspace-api": "credentials external-access-details",
	"gamelift":     "CreateBuild GetComputeAccess RequestUploadCredentials",
	"lightsail":    "CreateBucketAccessKey",
	"ssm":          "GetAccessToken",
	"lakeformation": "AssumeDecoratedRoleWithSAML GetTemporaryDataLocationCredentials " +
		"GetTemporaryGluePartitionCredentials GetTemporaryGlueTableCredentials",
}

// namesCall reports whether the request has that name in one of the places where AWS's protocols put an operation.
func namesCall(r *http.Request, name string) bool {
	places := slices.Concat(r.Header["X-Amz-Target"], []string{r.URL.Path, unescaped(url.QueryUnescape, r.URL.RawQuery)})
	words := strings.FieldsFunc(strings.Join(places, "/"), func(r rune) bool { return strings.ContainsRune("/.#,;&= ", r) })
	return slices.ContainsFunc(words, func(word string) bool { return strings.EqualFold(word, name) })
}

func hasActionInBody(service string) bool {
	return strings.EqualFold(service, "sts") || strings.EqualFold(service, "iam")
}

// refuseNewKeys fails for a call that would give the workload real keys. It needs the body if hasActionInBody.
func refuseNewKeys(r *http.Request, service string, body []byte) error {
	const remedy = `so sbxd does not sign it. For a role, ask the user to start the sandbox with a profile that has it. ` +
		`"allowNewKeys": true in the credential's "sigv4" allows such calls`
	action := actionWithKeys(r, strings.ToLower(service), body)
	switch {
	case action != "":
		return cannotSign("%.64s would give the sandbox real AWS keys, %s", action, remedy)
	case hasActionInBody(service) && !isPlainForm(r, body):
		return cannotSign("this call to %s is not a plain form, and might give the sandbox real AWS keys, %s", service, remedy)
	}
	return nil
}

func actionWithKeys(r *http.Request, service string, body []byte) string {
	for name := range strings.FieldsSeq(otherCallsWithKeys[service]) {
		if namesCall(r, name) {
			return service + " " + name
		}
	}
	switch {
	case service == "s3express" && parameters(r.URL.RawQuery, "session") != nil:
		return "CreateSession"
	case service == "s3" && namesCall(r, "accessgrantsinstance") && namesCall(r, "dataaccess"):
		return "GetDataAccess"
	case !hasActionInBody(service):
		return ""
	}
	for _, action := range slices.Concat(parameters(r.URL.RawQuery, "Action"), parameters(string(body), "Action")) {
		same := func(known string) bool { return strings.EqualFold(known, strings.TrimSpace(action)) }
		if service == "sts" && !slices.ContainsFunc(harmlessSTSActions, same) || slices.ContainsFunc(iamActionsWithKeys, same) {
			return action
		}
	}
	return ""
}

// isPlainForm reports whether the request names its action once, and only in a way that actionWithKeys reads.
func isPlainForm(r *http.Request, body []byte) bool {
	actions := slices.Concat(parameters(r.URL.RawQuery, "Action"), parameters(string(body), "Action"))
	notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') }
	if len(actions) != 1 || actions[0] == "" || strings.ContainsFunc(actions[0], notLetter) {
		return false
	}
	for _, name := range []string{"Content-Encoding", "X-Amz-Target", "Smithy-Protocol"} {
		if r.Header[name] != nil {
			return false
		}
	}
	contentType := strings.ToLower(strings.ReplaceAll(strings.Join(r.Header["Content-Type"], ","), " ", ""))
	isForm := strings.TrimSuffix(contentType, ";charset=utf-8") == "application/x-www-form-urlencoded"
	return len(body) == 0 || isForm
}

// parameters returns the values of a name in a query or a form, as the most lenient of servers would read it.
func parameters(query, name string) (values []string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		if strings.EqualFold(strings.TrimSpace(parameterName(pair)), name) {
			_, value, _ := strings.Cut(pair, "=")
			values = append(values, unescaped(url.QueryUnescape, value))
		}
		const enough = 16 // a form has one, and a hostile one could have millions
		if len(values) == enough {
			break
		}
	}
	return values
}
