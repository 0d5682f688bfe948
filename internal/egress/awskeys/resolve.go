package awskeys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"

	"sbxd/creds"
)

// resolve looks for keys in AWS's order, in which a profile that was asked for wins over the variables.
// It does not go on to the instance's role, which the user did not ask to lend out.
// With a nil client, the library makes its own.
func resolve(ctx context.Context, asked string, client config.HTTPClient) (Found, error) {
	env, err := config.NewEnvConfig()
	if err != nil {
		return Found{}, fmt.Errorf("your AWS variables: %w", err)
	}
	p := profile{name: cmp.Or(asked, env.SharedConfigProfile), files: findSharedFiles()}
	var found Found
	if asked == "" && env.Credentials.HasKeys() {
		found.Expires, err = variablesExpiry()
	} else if asked == "" && os.Getenv("AWS_ACCESS_KEY_ID") != "" {
		err = errors.New("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not; set both or neither")
	} else {
		err = p.files.checkReadable()
	}
	if err != nil {
		return Found{}, err
	}
	keys, err := p.retrieve(ctx, asked, client)
	if err != nil {
		return Found{}, err
	}
	found.Keys = creds.AWSKeys{ID: keys.AccessKeyID, Secret: keys.SecretAccessKey, SessionToken: keys.SessionToken}
	if keys.CanExpire {
		found.Expires = keys.Expires
	}
	found.Region = cmp.Or(env.Region, p.settings.Region)
	found.Config, found.Files = []string{p.files.config, p.files.credentials}, p.files.withKeys()
	if file := cmp.Or(p.source().WebIdentityTokenFile, env.WebIdentityTokenFilePath); file != "" {
		found.Files = append(found.Files, inHome(file))
	}
	for word := range strings.FieldsSeq(p.source().CredentialProcess) {
		found.Program = append(found.Program, strings.Trim(word, `"'`))
	}
	return found, nil
}

// variablesExpiry reads the variable that `aws configure export-credentials` sets beside the keys.
func variablesExpiry() (time.Time, error) {
	expires, _ := time.Parse(time.RFC3339, os.Getenv("AWS_CREDENTIAL_EXPIRATION")) // without it, AWS is left to decide
	if !expires.IsZero() && expires.Before(time.Now()) {
		return expires, errors.New("the keys in your AWS variables have expired, and variables cannot be renewed; " +
			"start the sandbox with new ones, or with a profile")
	}
	return expires, nil
}

type profile struct {
	name     string // empty if none was named
	files    sharedFiles
	settings config.SharedConfig // set by retrieve
}

func (p *profile) retrieve(ctx context.Context, asked string, client config.HTTPClient) (aws.Credentials, error) {
	loaded, err := config.LoadDefaultConfig(ctx,
		config.WithSharedConfigProfile(asked),
		config.WithHTTPClient(client),
		config.WithSharedConfigFiles([]string{p.files.config}),
		config.WithSharedCredentialsFiles([]string{p.files.credentials}),
		config.WithDefaultRegion("us-east-1"),           // for STS, as in the AWS CLI
		config.WithDefaultsMode(aws.DefaultsModeLegacy)) // "auto" would ask the instance's metadata service
	if err != nil {
		return aws.Credentials{}, p.explainLoading(err)
	}
	for _, source := range loaded.ConfigSources {
		if settings, ok := source.(config.SharedConfig); ok {
			p.settings = settings
		}
	}
	if aws.IsCredentialsProvider(loaded.Credentials, &ec2rolecreds.Provider{}) {
		if p.name == "" {
			return aws.Credentials{}, ErrNone
		}
		return aws.Credentials{}, fmt.Errorf("%s has no keys; run %s", p, awsCommand("configure", p.name))
	}
	keys, err := loaded.Credentials.Retrieve(ctx)
	if err != nil {
		return aws.Credentials{}, p.explainRetrieving(err)
	}
	return keys, nil
}

// source returns the profile at the start of a chain of roles.
func (p *profile) source() *config.SharedConfig {
	source := &p.settings
	for source.Source != nil {
		source = source.Source
	}
	return source
}
