package service

import (
	"errors"
	"net/netip"
)

func (s *service) serveMetrics(netip.AddrPort) (stop func(), err error) {
	return nil, errors.New("metrics are not supported")
}
