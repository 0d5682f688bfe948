package awskeys

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// The workload may get to see these errors. So they do not repeat the library's, which quote files and commands' output.

func (p *profile) String() string { return "the AWS profile " + cmp.Or(p.name, "default") }

// awsCommand returns a command for the user to type.
func awsCommand(words, profile string) string {
	if profile == "" || profile == "default" {
		return "`aws " + words + "`"
	}
	return "`aws " + words + " --profile " + profile + "`"
}

func (p *profile) tryOnHost() string {
	return "run " + awsCommand("sts get-caller-identity", p.name) + " on the host to see why"
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func (p *profile) explainLoading(err error) error {
	switch {
	case is[config.SharedConfigAssumeRoleError](err):
		return fmt.Errorf("the source_profile of %s is missing, or has no keys; correct it in %s", p, p.files.config)
	case is[config.SharedConfigProfileNotExistError](err):
		return fmt.Errorf("%s is not in %s or %s; `aws configure list-profiles` lists yours",
			p, p.files.config, p.files.credentials)
	case is[config.AssumeRoleTokenProviderNotSetError](err):
		return fmt.Errorf("%s needs an MFA code, which sbxd cannot ask for; enter it for the AWS CLI on the host, "+
			"and use another profile whose credential_process is %s", p, awsCommand("configure export-credentials", p.name))
	}
	return fmt.Errorf("the settings of %s are not valid; %s", p, p.tryOnHost())
}

func (p *profile) explainRetrieving(err error) error {
	source := p.source()
	refusal, refused := errors.AsType[smithy.APIError](err)
	// The library has no one type for a login that is missing, has expired, or cannot be refreshed.
	loginFailed := !refused || strings.Contains(err.Error(), "SSO token") ||
		refusal.ErrorCode() == "UnauthorizedException" || refusal.ErrorCode() == "AccessDeniedException"
	switch {
	case is[*processcreds.ProviderError](err):
		return fmt.Errorf("the credential_process of %s failed, or printed no keys; %s", p, p.tryOnHost())
	case is[*smithyhttp.RequestSendError](err):
		return fmt.Errorf("AWS could not be reached for the keys of %s; %s", p, p.tryOnHost())
	case loginFailed && (source.SSOSessionName != "" || source.SSOStartURL != ""):
		return fmt.Errorf("the SSO login of %s has expired, or is missing; run %s on the host",
			p, awsCommand("sso login", source.Profile))
	case loginFailed && source.LoginSession != "":
		return fmt.Errorf("the login of %s has expired, or is missing; run %s on the host", p, awsCommand("login", source.Profile))
	case refused:
		return fmt.Errorf("AWS refused keys for %s (%.64q); %s", p, refusal.ErrorCode(), p.tryOnHost())
	}
	return fmt.Errorf("%s gave no keys; %s", p, p.tryOnHost())
}
