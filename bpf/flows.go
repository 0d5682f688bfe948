package bpf

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
)

// Flow is a connection that the gate is following.
type Flow struct {
	Conn
	Local    netip.AddrPort
	Lane     Lane   // as it was when the connection began
	Pending  bool   // its first bytes have not been checked yet
	Answered bool   // the server has accepted it
	Flushed  bool   // the server has acknowledged the end of the client's stream
	Orphaned bool   // the workload has closed its socket
	NextIn   uint32 // the sequence number that follows what the server has sent
	key      datapathFlowKey
}

// Flows lists the kernel lane's connections.
func (d *Datapath) Flows() ([]Flow, error) {
	var flows []Flow
	err := each(d.objects.FlowsV1, func(key *datapathFlowKey, f *datapathFlow) {
		state := datapathFlowState(f.State)
		if state == datapathFlowStateFLOW_NEW {
			return
		}
		flows = append(flows, Flow{
			Conn: f.Conn.decode(), Local: netip.AddrPortFrom(netip.AddrFrom16(key.Local.Bytes).Unmap(), key.LocalPort),
			Pending: state == datapathFlowStateFLOW_HELLO, Answered: f.Answered != 0, Flushed: f.FinOutAcked != 0,
			Orphaned: f.Orphaned != 0, Lane: Lane(f.Lane), NextIn: f.BaseIn + uint32(f.Conn.BytesIn) + uint32(f.FinIn), key: *key,
		})
	})
	return flows, err
}

// EndFlow makes the gate forget f, so that its next packet is answered by a reset. It returns the final record,
// for which there is no event, or false if the flow had ended already.
func (d *Datapath) EndFlow(f Flow) (Conn, bool) {
	var last datapathFlow
	if err := d.objects.FlowsV1.LookupAndDelete(&f.key, &last); err != nil {
		return Conn{}, false
	}
	chunk := datapathChunkKey{FlowId: last.Conn.Id}
	for d.objects.HellosV1.Delete(&chunk) == nil {
		chunk.Index++
	}
	return last.Conn.decode(), true
}

// Owner tells who is behind a socket that the hooks steered to one of our ports.
type Owner struct {
	ID      uint64 // of the connection; zero for DNS
	Process Process
	Wanted  netip.AddrPort // where it asked to go
}

// Owner identifies the socket at client that talks to our listener at server.
// It fails for a socket that the hooks did not steer.
func (d *Datapath) Owner(protocol Protocol, client, server netip.AddrPort) (Owner, bool) {
	key := datapathFlowKey{
		Remote: Endpoint{server, protocol}.key(), Local: datapathAddr{Bytes: client.Addr().As16()}, LocalPort: client.Port(),
	}
	read := d.objects.OwnersV1.LookupAndDelete
	if protocol == UDP {
		read = d.objects.OwnersV1.Lookup // one socket asks many questions
	}
	var owner datapathOwner
	if err := read(&key, &owner); err != nil {
		return Owner{}, false
	}
	return Owner{owner.Id, owner.Process.decode(), owner.Wanted.decode().AddrPort}, true
}

// ForgetOwners removes the owners that nobody has asked about since before.
func (d *Datapath) ForgetOwners(before time.Time) error {
	boot := bootTime()
	return each(d.objects.OwnersV1, func(key *datapathFlowKey, owner *datapathOwner) {
		if boot.Add(time.Duration(owner.SinceNs)).Before(before) {
			_ = d.objects.OwnersV1.Delete(key) // the kernel may have got there first
		}
	})
}

// each reads m in batches. Walking key by key would start over whenever the kernel deletes the current entry.
func each[Key, Value comparable](m *ebpf.Map, visit func(*Key, *Value)) error {
	const batch = 128
	keys, values := make([]Key, batch), make([]Value, batch)
	var cursor ebpf.MapBatchCursor
	for {
		n, err := m.BatchLookup(&cursor, keys, values, nil)
		for i := range n {
			visit(&keys[i], &values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", m, err)
		}
	}
}
