package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
)

// pull is the source for an image in a registry. It takes the image from the first endpoint that has it.
type pull struct {
	ref    name.Reference
	chosen *stored
	later  []endpoint
}

func newPull(where string) (source, error) {
	ref, err := ParseName(where)
	return &pull{ref: ref}, err
}

func (*pull) identify(context.Context, reporter) (string, error) { return "", nil }

func (p *pull) describe(ctx context.Context, to reporter) (d Description, err error) {
	p.later, err = readMirrors("/", os.Getenv, to.notice).endpoints(p.ref, to.notice)
	for len(p.later) > 0 {
		next := p.later[0]
		p.chosen, p.later = &stored{store: &registry{endpoint: next}}, p.later[1:]
		d, err = p.chosen.describe(ctx, to)
		if err == nil || ctx.Err() != nil {
			break
		}
		if len(p.later) > 0 && !errors.Is(err, errNoImage) {
			to.notice(fmt.Sprintf("the mirror %s is skipped: %s", next.ref.Context().RegistryStr(), err))
		}
	}
	return d, err
}

// layer falls back on the later endpoints, since a mirror may have a manifest without its layers.
func (p *pull) layer(ctx context.Context, n int, to reporter) (io.ReadCloser, error) {
	content, err := p.chosen.layer(ctx, n, to)
	if err == nil || n >= len(p.chosen.layers) {
		return content, err
	}
	for _, next := range p.later {
		other := &registry{endpoint: next}
		if other.connect(ctx) != nil {
			continue
		}
		if content, err := other.blob(ctx, p.chosen.layers[n].Digest); err == nil {
			return content, nil
		}
	}
	return nil, err
}
