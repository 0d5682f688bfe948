// Package networkworker runs a sandbox's resolver and relay in a process without privileges.
//
// The supervisor's side is a Manager (manager.go). It opens the listeners, starts a worker when the first packet
// arrives, and starts another if that one dies. The worker's side (worker.go) reads DNS, TLS and HTTP, and asks the
// supervisor's firewall for every grant and route. All that must outlive a worker stays in the supervisor: grants,
// synthetic addresses, the CA and the sources of keys. This file lists the calls between the two.
package networkworker

import (
	"net/netip"

	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/egress/keys"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
	"sbxd/internal/sys/rpc"
)

// The calls to the worker.
const (
	startCall      rpc.Method[settings, rpc.None]                   = "start" // it comes with the listeners
	setRulesCall   rpc.Method[policy.Rules, rpc.None]               = "set rules"
	activityCall   rpc.Method[rpc.None, Activity]                   = "activity"
	findPeersCall  rpc.Method[[]policy.Name, []firewall.Resolution] = "find peers"
	inUseCall      rpc.Method[rpc.None, []relay.Use]                = "in use"
	uploadingCall  rpc.Method[rpc.None, bool]                       = "uploading"
	stopIfIdleCall rpc.Method[rpc.None, bool]                       = "stopIfIdle"
	stopCall       rpc.Method[rpc.None, rpc.None]                   = "stop"
)

// The calls to the supervisor.
const (
	identifyCall   rpc.Method[firewall.Socket, *relay.Client]       = "identify"
	socketCall     rpc.FileMethod[firewall.SocketKind]              = "socket"
	hungUpCall     rpc.Method[firewall.Socket, bool]                = "hung up"
	beginCall      rpc.Method[begin, begun]                         = "begin lookup"
	answerCall     rpc.Method[firewall.Lookup, firewall.Reply]      = "answer"
	decideCall     rpc.Method[firewall.Query, relay.Route]          = "decide"
	describeCall   rpc.Method[netip.AddrPort, firewall.Destination] = "describe"
	routeCall      rpc.Method[firewall.Connection, firewall.Routed] = "route"
	recordCall     rpc.Method[report, rpc.None]                     = "record"
	noticeCall     rpc.Method[string, rpc.None]                     = "notice"
	fetchKeyCall   rpc.Method[string, keys.Token]                   = "fetch key"
	keyChangedCall rpc.Method[string, bool]                         = "key changed"
	findProxyCall  rpc.Method[rpc.None, []netip.Addr]               = "find proxy"
)

// settings are all that a worker knows.
type settings struct {
	RulesAt      string // as the relay has it
	Adopted      bool   // it dials from inside the namespace
	Sandbox      string
	Rules        policy.Rules
	Explain, Ask bool
	NameServers  []netip.AddrPort // the administrator's
	HostFiles    hostFiles
	Proxy        string // a URL, or empty
	NoProxy      []string
	CA           []byte
	Keys         keys.Manifest
}

// hostFiles are the host's resolv.conf and hosts file, which the worker cannot read. A later version is higher.
type hostFiles struct {
	Version uint64
	dnsguard.Files
}

// begin comes before each lookup, while the process that asked still has its socket open.
type begin struct {
	Socket  firewall.Socket // zero for the relay's own lookups
	Version uint64          // of the worker's hostFiles
}

type begun struct {
	Process   audit.Process
	HostFiles *hostFiles // nil if the worker's are current
}

// Activity is what the relay is doing.
type Activity struct {
	Conns     []audit.Record
	Questions []audit.Record // the refusals that wait for the user, the oldest first
}
