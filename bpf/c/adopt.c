/*
 * For a container whose network another engine has made. The gate is on the container's own links there, and these
 * programs come before it. They pass what the gate has no notion of: neighbour discovery, the connections of the relay
 * and the resolver, and those that come in. The rest goes on to the gate.
 */
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>

#include "packet.h"

#define TO_GATE TC_ACT_UNSPEC

/* Who may connect in. */
enum admission {
	ADMIT_PUBLISHED, /* to the ports of published_v1 */
	ADMIT_ALL,
	ADMIT_NONE,
};

struct source_key {
	__u32 bits;
	struct addr addr;
};

struct port_key {
	__u16 port; /* Zero stands for every port. */
	__u8 proto;
	__u8 pad;
};

MAP(BPF_MAP_TYPE_LPM_TRIE, sources_v1, struct source_key, enum admission, 4096);
MAP(BPF_MAP_TYPE_HASH, published_v1, struct port_key, __u8, 1 << 17);

/* Who was admitted under an earlier policy. A connection of theirs lasts only if it would be admitted again. */
MAP(BPF_MAP_TYPE_LPM_TRIE, revoked_v1, struct source_key, __u8, 4096);

/* The sockets that have sent a SYN. Any other TCP socket was accepted. */
MAP(BPF_MAP_TYPE_SK_STORAGE, clients_v1, int, __u8, 0);

/* Only CAP_NET_RAW could send these, which the container lacks. */
static __always_inline bool is_discovery(const struct packet *p)
{
	const __u8 first = 130, last = 136; /* From the multicast query to the neighbour advertisement. */

	return p->ipv6 && (p->key.remote.proto == IPPROTO_HOPOPTS ||
			   (p->key.remote.proto == IPPROTO_ICMPV6 && p->flags >= first && p->flags <= last));
}

/* The gate sends its resets out of the link, which here is the wrong way. */
static __always_inline int turn_round(struct __sk_buff *skb)
{
	__u8 macs[3 * ETH_ALEN];

	if (bpf_skb_load_bytes(skb, 0, macs, 2 * ETH_ALEN))
		return TC_ACT_SHOT;
	__builtin_memcpy(macs + 2 * ETH_ALEN, macs, ETH_ALEN);
	bpf_skb_store_bytes(skb, 0, macs + ETH_ALEN, 2 * ETH_ALEN, 0);
	return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}

static __always_inline bool is_from_client(struct __sk_buff *skb, const struct packet *p)
{
	struct bpf_sock *sk = skb->sk;

	if (sk && (sk = bpf_sk_fullsock(sk)) &&
	    bpf_sk_storage_get(&clients_v1, sk, NULL, is_syn(p) ? BPF_SK_STORAGE_GET_F_CREATE : 0))
		return true;
	return is_syn(p);
}

static __always_inline bool is_admitted(const struct packet *p)
{
	struct source_key source = { .bits = 128, .addr = p->key.remote.addr };
	struct port_key port = { .port = p->key.local_port, .proto = p->key.remote.proto };
	struct port_key every = { .proto = p->key.remote.proto };
	enum admission *admission = bpf_map_lookup_elem(&sources_v1, &source);

	if (admission && *admission != ADMIT_PUBLISHED)
		return *admission == ADMIT_ALL;
	return bpf_map_lookup_elem(&published_v1, &port) || bpf_map_lookup_elem(&published_v1, &every);
}

static __always_inline bool is_revoked(const struct packet *p)
{
	struct source_key source = { .bits = 128, .addr = p->key.remote.addr };

	return bpf_map_lookup_elem(&revoked_v1, &source) && !is_admitted(p);
}

/* Resets both ends of a connection that came in, in place of sending one of its packets. */
static __always_inline int cut(struct __sk_buff *skb, const struct packet *p)
{
	skb->mark = MARK_GATED; /* So the copy is turned round. */
	if (!(p->flags & TCP_RST) && write_reset(skb, p, INBOUND, p->ack, p->seq))
		bpf_clone_redirect(skb, skb->ifindex, 0);
	return write_reset(skb, p, OUTBOUND, p->seq, p->ack) ? TC_ACT_OK : TC_ACT_SHOT;
}

SEC("tc")
int adopted_out(struct __sk_buff *skb)
{
	struct packet p = {};

	if (skb->mark == MARK_OWN || skb->protocol == bpf_htons(ETH_P_ARP))
		return TC_ACT_OK;
	if (!parse_packet(skb, ETH_HLEN, OUTBOUND, &p))
		return TC_ACT_SHOT;
	if (is_discovery(&p))
		return TC_ACT_OK;
	if (p.key.remote.proto == IPPROTO_TCP) {
		if (skb->mark == MARK_GATED && p.flags & TCP_RST)
			return turn_round(skb);
		if (!is_from_client(skb, &p) && !bpf_map_lookup_elem(&flows_v1, &p.key))
			return is_revoked(&p) ? cut(skb, &p) : TC_ACT_OK;
	} else if (bpf_map_lookup_elem(&callers_v1, &p.key) && !is_revoked(&p)) {
		return TC_ACT_OK;
	}
	skb->mark = MARK_GATED;
	return TO_GATE;
}

/* Says whether a datagram is for the resolver's socket. */
static __always_inline bool is_own(struct __sk_buff *skb, const struct packet *p)
{
	struct bpf_sock_tuple t = {};
	struct bpf_sock *sk;

	if (p->ipv6) {
		__builtin_memcpy(t.ipv6.saddr, &p->key.remote.addr, sizeof(p->key.local));
		__builtin_memcpy(t.ipv6.daddr, &p->key.local, sizeof(p->key.local));
		t.ipv6.sport = bpf_htons(p->key.remote.port);
		t.ipv6.dport = bpf_htons(p->key.local_port);
		sk = bpf_sk_lookup_udp(skb, &t, sizeof(t.ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		t.ipv4.saddr = words(&p->key.remote.addr)[3];
		t.ipv4.daddr = words(&p->key.local)[3];
		t.ipv4.sport = bpf_htons(p->key.remote.port);
		t.ipv4.dport = bpf_htons(p->key.local_port);
		sk = bpf_sk_lookup_udp(skb, &t, sizeof(t.ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (!sk)
		return false;

	bool own = sk->mark == MARK_OWN;

	bpf_sk_release(sk);
	return own;
}

/*
 * slirp4netns sends segments that are too large for a rootless bridge, and they arrive in fragments. The first is
 * checked. Without it the kernel delivers none of the others, and it discards a packet whose fragments overlap.
 */
static __always_inline bool is_later_fragment(struct __sk_buff *skb)
{
	struct iphdr ip;

	return skb->protocol == bpf_htons(ETH_P_IP) && !bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)) &&
	       ip.frag_off & bpf_htons(IP_OFFSET);
}

SEC("tc")
int adopted_in(struct __sk_buff *skb)
{
	struct packet p = {};

	if (skb->protocol == bpf_htons(ETH_P_ARP) || is_later_fragment(skb))
		return TC_ACT_OK;
	if (!parse_packet(skb, ETH_HLEN, INBOUND, &p))
		return TC_ACT_SHOT;
	if (is_discovery(&p))
		return TC_ACT_OK;

	bool tcp = p.key.remote.proto == IPPROTO_TCP;

	if ((!tcp && p.key.remote.proto != IPPROTO_UDP) || (!is_syn(&p) && bpf_map_lookup_elem(&flows_v1, &p.key)))
		return TO_GATE;
	if (tcp ? !is_syn(&p) : is_own(skb, &p))
		return TC_ACT_OK; /* It opens nothing. */
	if (!is_admitted(&p)) {
		struct process nobody = {};

		p.key.remote.port = p.key.local_port;
		if (skb->pkt_type == PACKET_HOST)
			report_refusal(&p.key.remote, &nobody, REASON_NOT_ADMITTED);
		return TC_ACT_SHOT;
	}
	if (!tcp) {
		__u64 now = bpf_ktime_get_ns();

		bpf_map_update_elem(&callers_v1, &p.key, &now, BPF_ANY);
	}
	return TC_ACT_OK;
}
