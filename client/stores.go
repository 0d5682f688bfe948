package client

import (
	"context"
	"time"

	"sbxd/internal/api"
)

// Secret describes a stored key. Nothing reads its value back. Its JSON is that of `sbxd secret ls --json`.
type Secret struct {
	Name string `json:"name"`
	UID  int    `json:"uid"`
	// Hosts, if there are any, are the only ones to which the key is sent.
	Hosts   []string  `json:"hosts,omitempty"`
	Updated time.Time `json:"updated"`
	// Error, if set, says why the key cannot be read. Hosts and Updated are then unknown, and the key is sent nowhere.
	Error string `json:"error,omitempty"`
}

// SecretOptions restrict a stored key.
type SecretOptions struct {
	// Hosts are the only ones to which the key is sent, whatever a policy says. The default is those it had, or any.
	Hosts []string
}

// SetSecret stores a key for the user's sandboxes, in place of any of that name.
func (c *Client) SetSecret(ctx context.Context, name, value string, options SecretOptions) error {
	return c.do(ctx, api.Request{Secret: &api.Secret{Action: api.Set, Name: name, Value: value, Hosts: options.Hosts}})
}

// Secrets lists the user's stored keys.
func (c *Client) Secrets(ctx context.Context) ([]Secret, error) {
	return collect(ctx, c, api.Request{Secret: &api.Secret{Action: api.List}}, func(event api.Event) []Secret {
		return convertAll(event.Secrets, func(s api.SecretInfo) Secret { return Secret(s) })
	})
}

// RemoveSecret removes a stored key.
func (c *Client) RemoveSecret(ctx context.Context, name string) error {
	return c.do(ctx, api.Request{Secret: &api.Secret{Action: api.Remove, Name: name}})
}

// Volume describes a directory that lasts between runs. Its JSON is that of `sbxd volume ls --json`.
type Volume struct {
	_       extensible
	Name    string    `json:"name"`
	UID     int       `json:"uid"`
	Created time.Time `json:"created"`
	Bytes   int64     `json:"bytes"`
	InUse   bool      `json:"in_use"`
}

func newVolume(v api.VolumeInfo) Volume {
	return Volume{Name: v.Name, UID: v.UID, Created: v.Created, Bytes: v.Bytes, InUse: v.InUse}
}

// Volumes lists the user's volumes.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	return collect(ctx, c, api.Request{Volume: &api.Volume{Action: api.List}}, func(event api.Event) []Volume {
		return convertAll(event.Volumes, newVolume)
	})
}

// RemoveVolume removes a volume, and all that is in it.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return c.do(ctx, api.Request{Volume: &api.Volume{Action: api.Remove, Name: name}})
}

// PruneResult says what [Client.Prune] did.
type PruneResult struct {
	_ extensible
	// Message says how much was freed, for people.
	Message string
}

// Prune removes the user's cached images, setups and downloads that no sandbox is using.
func (c *Client) Prune(ctx context.Context) (result PruneResult, err error) {
	err = c.exchange(ctx, api.Request{Prune: &struct{}{}}, func(_ *api.Conn, event api.Event) error {
		if event.Notice != "" {
			result.Message = event.Notice
		}
		return nil
	})
	return result, err
}
