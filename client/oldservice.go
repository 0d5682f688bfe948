package client

import (
	"context"
	"reflect"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

// followRun is follow for a request with run in it. For a service of version 3, it takes out of run what kits gained
// after that, so that they still work there, and with all that this version has.
func (s *session) followRun(ctx context.Context, c *Client, request api.Request, run *api.Run) error {
	err := s.follow(ctx, c, request)
	if api.CodeOf(err) != api.OldService {
		return err
	}
	before := *run
	run.Quiet = nil
	run.OnStart, run.Credentials = policy.WithoutKitConveniences(run.OnStart, run.Credentials)
	if reflect.DeepEqual(&before, run) {
		return err
	}
	return s.follow(ctx, c, request)
}
