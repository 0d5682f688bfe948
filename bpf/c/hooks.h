/* The cgroup hooks: they refuse at once, know the process, and steer sockets to the relay and the resolver. */
#pragma once

#include "packet.h"

#define ALLOW 1
#define REFUSE 0

#define LOOPBACK_IFINDEX 1
#define SOCK_STREAM 1
#define SOCK_DGRAM 2

struct socket {
	struct owner owner;
	struct flow_key key;     /* Of its latest packet, once announced. */
	struct endpoint steered; /* What the workload asked for when we last sent it to our own port. */
	bool fresh;              /* The owner is yet to be announced. */
	__u8 pad[3];
};

MAP(BPF_MAP_TYPE_SK_STORAGE, sockets_v1, int, struct socket, 0);

#define ENGINE_RESOLVER 0x7f00000b /* 127.0.0.11, where Docker would pass any question on. */

struct home {
	__u64 cookie;  /* Of the sandbox's network namespace, or zero if the workload can make no other. */
	__u64 adopted; /* Another engine has made that. */
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct home);
} home_v1 SEC(".maps");

static __always_inline int refuse(int error)
{
	bpf_set_retval(-error);
	return REFUSE;
}

/* Says whether the socket is in a network namespace that the workload has made, from which nothing leads out. */
static __always_inline bool is_nested(void *ctx)
{
	__u32 zero = 0;
	struct home *home = bpf_map_lookup_elem(&home_v1, &zero);

	return home && home->cookie && home->cookie != bpf_get_netns_cookie(ctx);
}

static __always_inline bool is_engines_resolver(const struct addr *a)
{
	__u32 zero = 0;

	if (!is_ipv4(a) || words(a)[3] != bpf_htonl(ENGINE_RESOLVER))
		return false;

	struct home *home = bpf_map_lookup_elem(&home_v1, &zero);

	return home && home->adopted;
}

static __always_inline void get_peer(struct bpf_sock_addr *ctx, bool ipv6, struct endpoint *e)
{
	if (ipv6) {
		words(&e->addr)[0] = ctx->user_ip6[0];
		words(&e->addr)[1] = ctx->user_ip6[1];
		words(&e->addr)[2] = ctx->user_ip6[2];
		words(&e->addr)[3] = ctx->user_ip6[3];
	} else {
		set_ipv4(&e->addr, ctx->user_ip4);
	}
	e->port = bpf_ntohs(ctx->user_port);
	e->proto = ctx->protocol;
}

static __always_inline void set_peer(struct bpf_sock_addr *ctx, bool ipv6, const struct endpoint *e)
{
	if (ipv6) {
		ctx->user_ip6[0] = words(&e->addr)[0];
		ctx->user_ip6[1] = words(&e->addr)[1];
		ctx->user_ip6[2] = words(&e->addr)[2];
		ctx->user_ip6[3] = words(&e->addr)[3];
	} else {
		ctx->user_ip4 = words(&e->addr)[3];
	}
	ctx->user_port = bpf_htons(e->port);
}

/*
 * Runs when a socket is given a destination. UDP is checked later, in announce: resolvers connect UDP sockets merely
 * to sort addresses, and that sends nothing.
 */
static __always_inline int route(struct bpf_sock_addr *ctx, bool ipv6, bool connecting)
{
	struct endpoint to = {};
	struct process who = {};
	__u16 port = 0;

	get_peer(ctx, ipv6, &to);

	bool tcp = connecting && to.proto == IPPROTO_TCP; /* Only UDP comes by way of sendmsg: less to verify at each start. */

	if (is_nested(ctx))
		return ALLOW;
	if (is_loopback(&to.addr)) {
		if (!is_engines_resolver(&to.addr))
			return ALLOW;
		if (to.port != 53)
			return refuse(ECONNREFUSED);
	}
	current_process(&who);
	if (to.port == 53) {
		port = PORT_DNS;
	} else if (tcp) {
		enum lane lane = lane_of(&to);

		if (lane == LANE_LOCAL)
			return ALLOW;
		if (lane == LANE_CLOSED) {
			report_refusal(&to, &who, REASON_NO_GRANT);
			return refuse(ECONNREFUSED);
		}
		if (lane == LANE_RELAY)
			port = PORT_RELAY;
	}

	struct socket *s = bpf_sk_storage_get(&sockets_v1, ctx->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!s)
		return refuse(ENOBUFS);
	s->owner.id = port != PORT_DNS && tcp ? next_id() : 0;
	s->owner.process = who;
	s->owner.wanted = to;
	s->fresh = true;
	if (!port)
		return ALLOW;

	struct endpoint ours = { .port = port };

	set_loopback(&ours.addr, !is_ipv4(&to.addr));
	s->steered = to;
	set_peer(ctx, ipv6, &ours);
	return ALLOW;
}

/* Shows the workload the peer that it asked for, in place of our own port. */
static __always_inline int disguise(struct bpf_sock_addr *ctx, bool ipv6)
{
	struct endpoint peer = {};

	get_peer(ctx, ipv6, &peer);
	if ((peer.port != PORT_RELAY && peer.port != PORT_DNS) || !is_loopback(&peer.addr))
		return ALLOW;

	struct socket *s = bpf_sk_storage_get(&sockets_v1, ctx->sk, NULL, 0);

	if (s && s->steered.port)
		set_peer(ctx, ipv6, &s->steered);
	return ALLOW;
}

#define ADDRESS_HOOK(name, handler, ...)                                                                          \
	SEC("cgroup/" #name "4") int name##4(struct bpf_sock_addr *ctx) { return handler(ctx, false, ##__VA_ARGS__); } \
	SEC("cgroup/" #name "6") int name##6(struct bpf_sock_addr *ctx) { return handler(ctx, true, ##__VA_ARGS__); }

ADDRESS_HOOK(connect, route, true)
ADDRESS_HOOK(sendmsg, route, false)
ADDRESS_HOOK(recvmsg, disguise)
ADDRESS_HOOK(getpeername, disguise)

/*
 * A socket's local port is known only once it sends. Its first packet files the owner under the addresses on the
 * wire, where the gate, the relay and the resolver look for it.
 */
SEC("cgroup_skb/egress")
int announce(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	if (!sk || !(sk = bpf_sk_fullsock(sk)))
		return ALLOW;

	struct socket *s = bpf_sk_storage_get(&sockets_v1, sk, NULL, 0);
	struct packet p = {};

	if (!s || (!s->fresh && sk->protocol == IPPROTO_TCP) || !parse_packet(skb, 0, OUTBOUND, &p))
		return ALLOW;
	if (skb->ifindex == LOOPBACK_IFINDEX) {
		if (p.key.remote.port != PORT_RELAY && p.key.remote.port != PORT_DNS)
			return ALLOW;
	} else if (p.key.remote.proto == IPPROTO_UDP) {
		if (bpf_map_lookup_elem(&flows_v1, &p.key) || bpf_map_lookup_elem(&callers_v1, &p.key))
			return ALLOW;
		if (lane_of(&p.key.remote) != LANE_ANY) {
			report_refusal(&p.key.remote, &s->owner.process, REASON_NO_GRANT);
			return REFUSE;
		}
	}
	s->fresh = false;
	s->key = p.key;
	s->owner.since_ns = bpf_ktime_get_ns();
	bpf_map_update_elem(&owners_v1, &p.key, &s->owner, BPF_ANY);
	return ALLOW;
}

/* Other protocols (MPTCP, SCTP, ping) would not pass through the hooks above. */
SEC("cgroup/sock_create")
int sock_create(struct bpf_sock *sk)
{
	if ((sk->type == SOCK_STREAM && sk->protocol == IPPROTO_TCP) ||
	    (sk->type == SOCK_DGRAM && sk->protocol == IPPROTO_UDP) || is_nested(sk))
		return ALLOW;
	return refuse(EPROTONOSUPPORT);
}

/* Lets the supervisor tell a connection that is idle from one that will never send again. */
SEC("cgroup/sock_release")
int sock_release(struct bpf_sock *sk)
{
	struct socket *s = bpf_sk_storage_get(&sockets_v1, sk, NULL, 0);

	if (!s)
		return ALLOW;

	struct flow *f = bpf_map_lookup_elem(&flows_v1, &s->key);

	if (f)
		f->orphaned = true;
	else if (s->key.remote.proto == IPPROTO_UDP)
		bpf_map_delete_elem(&owners_v1, &s->key);
	return ALLOW;
}
