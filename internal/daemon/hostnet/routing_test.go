package hostnet

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
)

func TestOurRuleComesJustBeforeTheOthers(t *testing.T) {
	for want, priorities := range map[string][]int{
		"0 false": {0}, "5209 true": {5210, 5270}, "99 true": {0, 100}, "32765 true": {40000},
	} {
		var found rules
		for _, priority := range priorities {
			found.others = append(found.others, netlink.Rule{Priority: priority})
		}
		require.Equal(t, want, fmt.Sprint(found.wantedPriority()))
	}
}

func TestAddressesAreSplitAtEachRoute(t *testing.T) {
	routes := []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("10.0.0.0/24"), {},
	}
	require.Equal(t, "[1.0.0.0-9.255.255.255 10.0.0.0-10.0.0.255 10.0.1.0-10.255.255.255 11.0.0.0-126.255.255.255 "+
		"128.0.0.0-223.255.255.255 240.0.0.0-255.255.255.255]", fmt.Sprint(split(everywhere(netip.IPv4Unspecified()), routes)))
}

func TestADetourNamesItsDestinationsIfTheyAreFew(t *testing.T) {
	var d Detour
	require.Empty(t, d.String())
	d.add(netipx.MustParseIPRange("10.0.0.0-10.0.0.255"), "first")
	d.add(netipx.MustParseIPRange("10.0.1.0-10.0.1.255"), "second")
	require.Equal(t, "first, so connections to 10.0.0.0/23 take the relay", d.String())
	require.True(t, d.Overlaps(netip.MustParsePrefix("10.0.0.0/8")))
	require.False(t, d.Overlaps(netip.MustParsePrefix("10.0.2.0/24")))
	d.add(netipx.MustParseIPRange("11.0.0.0-126.255.255.255"), "third")
	require.Equal(t, "first, so those connections take the relay", d.String())
}
