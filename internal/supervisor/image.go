package supervisor

import (
	"context"
	"errors"
)

func (s *sandbox) openImage(context.Context) (*system, error) {
	return nil, errors.New("images are not supported")
}
