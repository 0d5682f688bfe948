//go:build network

package tests

import (
	"crypto/sha1"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

func newAWSWorld(t *testing.T) (world, *mockAWS) {
	need(t, "aws")
	w := newWorld(t)
	w.Env = append(w.Env, "AWS_EC2_METADATA_DISABLED=true", "AWS_CA_BUNDLE="+w.CAFile())
	return w, w.serveAWS()
}

func (k awsKeys) variables() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + k.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + k.SecretAccessKey,
		"AWS_SESSION_TOKEN=" + k.SessionToken, "AWS_REGION=eu-west-1",
	}
}

// awsScript starts each script inside. No client runs unless it has been told to leave the metadata address alone.
const awsScript = `test "$AWS_EC2_METADATA_DISABLED" = true
signed() { service=$1; shift; curl -sS --aws-sigv4 aws:amz:eu-west-1:$service -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY "$@"; }
whoami() { signed sts -d Action=GetCallerIdentity https://sts.eu-west-1.amazonaws.com/ | sed 's/<[^>]*>//g'; echo; }
`

func (p person) usesAWS(flags, script string) string {
	p.t.Helper()
	p.writes("script", awsScript+script)
	return p.does(`sbxd run --timeout 5m ` + flags + ` -- sh -exc "$(cat ../script)"`)
}

func TestTheAWSCLIUploadsWithRenewedKeysThatAreNotInside(t *testing.T) {
	w, aws := newAWSWorld(t)
	ann, _ := w.team()
	aws.lifetime = 3 * time.Second
	ann.writes(".aws/config", "[default]\nregion = eu-west-1\ncredential_process = sh "+ann.home+"/keys.sh\n")
	ann.writes("keys.sh", "curl -sS https://issuer.test/keys/$(id -u)\n")
	large := must(io.ReadAll(lab.Content(9 << 20))) // two parts on the way up, and two ranges on the way down
	ann.writes("project/large", string(large))

	out := ann.usesAWS("--kit aws --allow issuer.test", `
		whoami
		curl -sS https://issuer.test/expire
		aws s3 cp --quiet large 's3://bucket/a b+é=.bin' --metadata 'note=two  spaces'
		aws s3 cp --quiet 's3://bucket/a b+é=.bin' /tmp/back; cmp large /tmp/back
		aws s3api put-object --bucket bucket --key chunks --body large --checksum-algorithm CRC32 >/dev/null
		aws s3 presign 's3://bucket/a b+é=.bin' >/tmp/url; curl -fsS "$(cat /tmp/url)" | cmp large -
		aws lambda invoke --function-name arn:aws:lambda:eu-west-1:123456789012:function:f --payload e30= /tmp/out >/dev/null
		aws sts assume-role --role-arn arn:aws:iam::123456789012:role/admin --role-session-name me 2>&1 || true
		signed s3 https://bucket.s3.eu-west-1.amazonaws.com/echo
		cat /tmp/url; env
		grep -rlsD skip '`+anyAWSKey+`' /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc /run /tmp ~ || true; echo searched`)

	require.True(t, strings.HasPrefix(out, "4201\n"), "the credential_process runs as the caller: %s", out)
	require.Regexp(t, `calling the AssumeRole operation: sbxd did not send .* real AWS keys.*allowNewKeys`, out)
	require.Contains(t, out, "X-Amz-Security-Token:[*****")
	require.Contains(t, out, "X-Amz-Credential=sbxdplaceholder")
	require.NotRegexp(t, anyAWSKey, out)
	require.Regexp(t, `\n\w+=.*\nsearched\n$`, out, "no file has a key")
	require.Equal(t, []string{
		"4201 lambda POST", "4201 s3 GET", "4201 s3 HEAD", "4201 s3 POST", "4201 s3 PUT", "4201 sts POST",
	}, aws.takeCalls())
	require.True(t, string(large) == string(aws.objects["/a b+é=.bin"]))
	require.True(t, string(large) == string(aws.objects["/chunks"]), "chunks with a trailer, as newer clients send every upload")
	require.NotZero(t, aws.chunked)
	require.Len(t, w.Origin.Requests("sts.eu-west-1.amazonaws.com"), 1, "AssumeRole was not sent")
	require.Len(t, aws.keys, 1, "keys that last are fetched once")
	require.False(t, w.Origin.Saw("sbxdplaceholder"))
}

func TestAWSVariablesSignWithinTheirLimits(t *testing.T) {
	w, aws := newAWSWorld(t)
	keys := aws.issue("variables")
	w.Env = append(w.Env, keys.variables()...)
	w.host("aws sts get-caller-identity") // the mock agrees with AWS's own signer
	require.Contains(t, w.host("AWS_SECRET_ACCESS_KEY=wrong aws s3 ls s3://bucket 2>&1 || true"), "SignatureDoesNotMatch")
	require.Equal(t, []string{"variables sts POST"}, aws.takeCalls())

	flags := "-e AWS_SESSION_TOKEN -e AWS_SECRET_ACCESS_KEY -e AWS_PROFILE=dev" + w.policy(`{"credentials": {"aws": {"inject": [
		{"on": "**.amazonaws.com", "sigv4": {"service": "dynamodb", "region": "eu-west-1"}},
		{"on": "**.amazonaws.com", "sigv4": {"service": "sts", "allowNewKeys": true}}]}}}`)
	before := len(w.Origin.Requests(""))
	out := w.ok(flags, awsScript+`
		aws ec2 describe-vpcs 2>&1 || true
		aws dynamodb list-tables --region us-east-1 --endpoint-url https://dynamodb.eu-west-1.amazonaws.com 2>&1 || true
		signed dynamodb -d x -H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD' https://dynamodb.eu-west-1.amazonaws.com/
		signed dynamodb -d '{}' https://dynamodb.eu-west-1.amazonaws.com/
		signed sts -d Action=AssumeRole https://sts.eu-west-1.amazonaws.com/`)
	require.Regexp(t, `DescribeVpcs operation: sbxd did not send .* the service ec2 in eu-west-1`, out)
	require.Regexp(t, `ListTables operation: sbxd did not send .* the service dynamodb in us-east-1`, out)
	require.Contains(t, out, "turn off the client&#39;s chunked encoding")
	require.Contains(t, out, "_role</AccessKeyId>")
	require.Equal(t, []string{"variables dynamodb POST", "variables sts POST"}, aws.takeCalls())
	require.Len(t, w.Origin.Requests(""), before+2)

	s := w.start("--user root " + flags)
	for _, place := range []string{"/proc", "/etc", "/run", "/root", "/tmp"} {
		require.Empty(t, s.Do(probe.Step{Op: probe.Search, Target: place, Data: probe.Disguise("REALKEY")}).Text)
	}
	require.NotEmpty(t, s.Do(probe.Step{Op: probe.Search, Target: "/proc", Data: probe.Disguise("sbxdplaceholder")}).Text)
	s.stop()
	require.Empty(t, w.host("grep -rlsD skip REALKEY ../state ../run || true"))
	w.fails(125, "COPY would carry the real key", flags+"-e COPY="+keys.SecretAccessKey, "true")
}

func TestAWSProfilesOfEachKind(t *testing.T) {
	w, aws := newAWSWorld(t)
	ann, bob := w.team()
	const startURL = "https://example.test/start"
	ann.writes(".aws/config", `[profile sso]
sso_start_url = `+startURL+`
sso_region = eu-west-1
sso_account_id = 123456789012
sso_role_name = dev
[profile role]
region = eu-west-1
role_arn = arn:aws:iam::123456789012:role/dev
source_profile = sso
`)
	k := aws.issue("file")
	ann.writes(".aws/credentials", fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\naws_session_token=%s\n",
		k.AccessKeyID, k.SecretAccessKey, k.SessionToken))
	const credentials = `"credentials": {"aws": {"inject": [{"on": "**.amazonaws.com", "sigv4": {}}]}}`
	profile := func(name string) string {
		return w.policy(`{` + credentials + `, "secrets": {"aws": {"aws": {"profile": "` + name + `"}}}}`)
	}
	bob.cannot("sbxd run"+w.policy("{"+credentials+"}")+"true", "you have no AWS keys; run `aws configure`")
	ann.cannot("sbxd run"+profile("typo")+"true", "the AWS profile typo is not in")
	ann.cannot("sbxd run"+profile("role")+"true", "run `aws sso login --profile sso` on the host")

	ann.writes(fmt.Sprintf(".aws/sso/cache/%x.json", sha1.Sum([]byte(startURL))),
		`{"accessToken": "REALKEY-sso-login", "expiresAt": "2999-01-01T00:00:00Z"}`)
	w.host("chown -R 4201:4201 " + ann.home)
	require.Equal(t, "sso\n", ann.usesAWS(profile("sso"), "whoami"))
	require.Equal(t, "role\neu-west-1\n", ann.usesAWS(profile("role"), "whoami; echo $AWS_REGION"))
	require.Equal(t, "file\n/aws/config\n", ann.usesAWS(profile("")+"--mount ~/.aws:/aws:cow",
		"whoami; grep -rlsE '"+anyAWSKey+"|sso_region' /aws"))
	ann.cannot("sbxd run"+profile("")+"--mount ~/.aws:/aws:ro true", "a key comes from")

	k = aws.issue("stored")
	ann.does("echo " + k.AccessKeyID + ":" + k.SecretAccessKey + ":" + k.SessionToken + " | sbxd secret set aws")
	require.Equal(t, "stored\n", ann.usesAWS(w.policy("{"+credentials+"}"), "whoami"))

	w.host("chown root " + ann.home + "/.aws/credentials; chmod 600 " + ann.home + "/.aws/credentials")
	ann.cannot("sbxd run"+profile("")+"true", "credentials: permission denied")
}
