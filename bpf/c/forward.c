/*
 * For a workload that has a network stack of its own, in a VM or beside a container engine. Its packets come in on an
 * inner link, and these programs do for them what the hooks do for sockets. The workload has the sandbox's own
 * addresses, so nothing is translated, and the gate sees what it would see of any sandbox.
 *
 * In the namespace between the two links, every address is local. What is left to its stack thus reaches the
 * resolver on port 53, the relay if it is assigned there, or else a closed port.
 */
#include <linux/pkt_cls.h>

#include "packet.h"

#define DNS_PORT 53

struct links {
	__u32 inner, outer;
	struct addr own4, own6;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct links);
} links_v1 SEC(".maps");

/* The process that made each socket. */
MAP(BPF_MAP_TYPE_SK_STORAGE, makers_v1, int, struct process, 0);

/* The same by flow, without the local address, which the engine's masquerade changes. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2048);
	__type(key, struct flow_key);
	__type(value, struct process);
} senders_v1 SEC(".maps");

static __always_inline struct links *links(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&links_v1, &zero);
}

static __always_inline struct bpf_sock *find_socket(struct __sk_buff *skb, const struct flow_key *key, bool ipv6)
{
	struct bpf_sock_tuple t = {};

	if (ipv6) {
		__builtin_memcpy(t.ipv6.saddr, &key->local, sizeof(key->local));
		__builtin_memcpy(t.ipv6.daddr, &key->remote.addr, sizeof(key->local));
		t.ipv6.sport = bpf_htons(key->local_port);
		t.ipv6.dport = bpf_htons(key->remote.port);
		return bpf_skc_lookup_tcp(skb, &t, sizeof(t.ipv6), BPF_F_CURRENT_NETNS, 0);
	}
	t.ipv4.saddr = words(&key->local)[3];
	t.ipv4.daddr = words(&key->remote.addr)[3];
	t.ipv4.sport = bpf_htons(key->local_port);
	t.ipv4.dport = bpf_htons(key->remote.port);
	return bpf_skc_lookup_tcp(skb, &t, sizeof(t.ipv4), BPF_F_CURRENT_NETNS, 0);
}

/* Says whether the packet belongs to a connection of the relay's. */
static __always_inline bool is_relayed(struct __sk_buff *skb, const struct packet *p)
{
	struct bpf_sock *sk = find_socket(skb, &p->key, p->ipv6);

	if (!sk)
		return false;

	__u32 state = sk->state;

	bpf_sk_release(sk);
	return state != BPF_TCP_LISTEN && (state != BPF_TCP_TIME_WAIT || !is_syn(p));
}

static __always_inline int to_relay(struct __sk_buff *skb, const struct packet *p)
{
	struct flow_key listener = { .remote.port = PORT_RELAY };

	set_loopback(&listener.remote.addr, p->ipv6);

	struct bpf_sock *sk = find_socket(skb, &listener, p->ipv6);

	if (!sk)
		return TC_ACT_SHOT;

	long err = bpf_sk_assign(skb, sk, 0);

	bpf_sk_release(sk);
	return err ? TC_ACT_SHOT : TC_ACT_OK;
}

SEC("tc")
int from_inner(struct __sk_buff *skb)
{
	struct links *l = links();
	struct packet p = {};

	if (!l || !parse_packet(skb, ETH_HLEN, OUTBOUND, &p) || is_loopback(&p.key.remote.addr))
		return TC_ACT_SHOT;

	const struct endpoint *to = &p.key.remote;
	bool tcp = to->proto == IPPROTO_TCP, dns = to->port == DNS_PORT;

	if (!same_addr(&p.key.local, p.ipv6 ? &l->own6 : &l->own4) || (!tcp && to->proto != IPPROTO_UDP))
		return TC_ACT_SHOT;
	if (!is_syn(&p) && bpf_map_lookup_elem(&flows_v1, &p.key))
		return bpf_redirect(l->outer, 0);
	if (tcp && is_relayed(skb, &p))
		return TC_ACT_OK;
	if (tcp && !is_syn(&p))
		return dns ? TC_ACT_OK : bpf_redirect(l->outer, 0); /* The gate answers with a reset. */

	struct flow_key key = { .remote = *to, .local_port = p.key.local_port };
	struct process *sender = bpf_map_lookup_elem(&senders_v1, &key);
	struct owner owner = { .since_ns = bpf_ktime_get_ns(), .wanted = *to };
	enum lane lane = lane_of(to);

	if (sender)
		owner.process = *sender;
	key.local = p.key.local;
	if (dns) {
		key.remote.addr = (struct addr){}; /* The resolver listens on every address. */
		if (sender)
			bpf_map_update_elem(&owners_v1, &key, &owner, BPF_ANY);
		return TC_ACT_OK;
	}
	if (!tcp && lane != LANE_ANY) {
		report_refusal(to, &owner.process, REASON_NO_GRANT);
		return TC_ACT_OK;
	}
	owner.id = next_id();
	bpf_map_update_elem(&owners_v1, &key, &owner, BPF_ANY);
	return lane == LANE_RELAY ? to_relay(skb, &p) : bpf_redirect(l->outer, 0);
}

SEC("tc")
int from_outer(struct __sk_buff *skb)
{
	struct links *l = links();

	return l ? bpf_redirect(l->inner, 0) : TC_ACT_SHOT;
}

/* These two only name processes, where those run on our kernel. They refuse nothing. */
SEC("cgroup/sock_create")
int note_maker(struct bpf_sock *sk)
{
	struct process *who = bpf_sk_storage_get(&makers_v1, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (who)
		current_process(who);
	return 1;
}

SEC("cgroup_skb/egress")
int note_sender(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	if (!sk || !(sk = bpf_sk_fullsock(sk)) || (sk->protocol == IPPROTO_TCP && sk->state != BPF_TCP_SYN_SENT))
		return 1;

	struct process *who = bpf_sk_storage_get(&makers_v1, sk, NULL, 0);
	struct packet p = {};

	if (who && parse_packet(skb, 0, OUTBOUND, &p)) {
		p.key.local = (struct addr){};
		bpf_map_update_elem(&senders_v1, &p.key, who, BPF_ANY);
	}
	return 1;
}
