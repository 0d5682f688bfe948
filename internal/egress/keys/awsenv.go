package keys

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"sbxd/internal/policy"
)

// awsHostVariables are not passed to a sandbox with a credential that signs. They hold a part of the real keys, or would
// have a client look for a profile or keys that are not there.
var awsHostVariables = slices.Concat(policy.AWSKeyVariables,
	[]string{"AWS_CREDENTIAL_EXPIRATION", "AWS_PROFILE", "AWS_DEFAULT_PROFILE"})

// setAWSVariables sets up AWS's clients for the first credential that signs. All such credentials have one placeholder.
func (r *Ring) setAWSVariables(host Host) {
	names := slices.Sorted(maps.Keys(r.Credentials))
	first := slices.IndexFunc(names, func(name string) bool { return r.Credentials[name].Signs() })
	if first < 0 {
		return
	}
	c, held := r.Credentials[names[first]], r.keys[names[first]]
	r.withheld = awsHostVariables
	r.Env = append(r.Env, "AWS_ACCESS_KEY_ID="+held.key.Placeholder, "AWS_SECRET_ACCESS_KEY="+held.key.Placeholder)
	r.Defaults = append(r.Defaults, "AWS_EC2_METADATA_DISABLED=true") // clients would ask it for their region
	region := cmp.Or(onlyRegion(c), held.region, host.getenv("AWS_REGION"), host.getenv("AWS_DEFAULT_REGION"))
	if regexp.MustCompile(`^[\w-]+$`).MatchString(region) {
		r.Defaults = append(r.Defaults, "AWS_REGION="+region, "AWS_DEFAULT_REGION="+region)
	}
}

// onlyRegion returns the one region that c signs for, or "".
func onlyRegion(c policy.Credential) string {
	region := c.Inject[0].SigV4.Region
	if slices.ContainsFunc(c.Inject, func(i policy.Injection) bool { return i.SigV4.Region != region }) {
		return ""
	}
	return region
}
