/* The SNI gate: tc programs on the host's end of the veth. They hold without the cgroup hooks and without nftables. */
#pragma once

#include <linux/pkt_cls.h>

#include "hello.h"
#include "packet.h"

#define MAX_WINDOW (1 << 30) /* No sender can be further ahead than this. */

static __always_inline int drop(void)
{
	struct counters *c = counters();

	if (c)
		__sync_fetch_and_add(&c->dropped_packets, 1);
	return TC_ACT_SHOT;
}

static __noinline void report(const struct flow *f, enum event_kind kind, enum reason reason)
{
	struct event *e = new_event(kind, reason);

	if (!e)
		return;
	e->conn = f->conn;
	submit(e);
}

/* Whoever deletes a flow reports it, so it is reported once. */
static __noinline void end_flow(const struct flow_key *key, struct flow *f, enum reason reason)
{
	struct event *e = new_event(reason ? EVENT_REFUSED : EVENT_END, reason);
	__u64 id = f->conn.id;
	bool has_hello = f->state != FLOW_OPEN;

	if (e)
		e->conn = f->conn; /* Before the entry can be reused. */
	if (bpf_map_delete_elem(&flows_v1, key)) {
		if (e)
			bpf_ringbuf_discard(e, BPF_RB_NO_WAKEUP);
		return;
	}
	if (e)
		submit(e);
	if (has_hello)
		forget_hello(id);
}

/* Answers an outbound packet with a reset. Both ends of the veth have one MAC address, so the frame's header stays. */
static __always_inline void reset_client(struct __sk_buff *skb, const struct packet *p)
{
	__u32 ack = p->seq + (p->flags & TCP_SYN ? 1 : 0);

	if (write_reset(skb, p, INBOUND, p->ack, ack))
		bpf_clone_redirect(skb, skb->ifindex, 0);
}

static __noinline struct flow *new_flow(const struct packet *p)
{
	const struct endpoint *to = &p->key.remote;
	struct owner *known = bpf_map_lookup_elem(&owners_v1, &p->key);
	struct process who = {};
	__u64 id = 0;

	if (known) {
		who = known->process;
		id = known->id;
		bpf_map_delete_elem(&owners_v1, &p->key);
	}

	enum lane lane = lane_of(to);

	if (lane != LANE_TLS && lane != LANE_OPAQUE && lane != LANE_ANY) {
		report_refusal(to, &who, REASON_NO_GRANT);
		return NULL;
	}

	long err = bpf_map_update_elem(&flows_v1, &p->key, &zeros, BPF_NOEXIST);
	struct flow *f = bpf_map_lookup_elem(&flows_v1, &p->key);

	if (!f)
		report_refusal(to, &who, REASON_TABLE_FULL);
	if (!f || err)
		return f;
	f->conn.id = id ? id : next_id();
	f->conn.first_ns = f->conn.last_ns = bpf_ktime_get_ns();
	f->conn.process = who;
	f->conn.site.endpoint = *to;
	f->base_out = p->seq + 1;
	f->lane = lane;
	start_parser(&f->parser);
	f->state = lane == LANE_ANY ? FLOW_OPEN : FLOW_HELLO;
	if (lane != LANE_TLS)
		report(f, EVENT_OPEN, REASON_NONE);
	return f;
}

/*
 * Checks a segment with payload, sent before the server has acknowledged the hello. It returns whether the segment
 * may pass. If not, the parser's reason says why the flow must end; with none, the sender is left to try again.
 */
static __always_inline bool check_segment(struct __sk_buff *skb, const struct packet *p, struct flow *f)
{
	struct parser *parser = &f->parser;
	__u32 from = p->seq + (p->flags & TCP_SYN ? 1 : 0) - f->base_out;
	__u32 seen = parser->seen;

	if (f->state != FLOW_HELLO && from >= seen)
		return from < MAX_WINDOW; /* Wholly after the hello. */
	if (from > seen)
		return false; /* The bytes before it are still to come. */

	struct segment s = {
		.skb = skb, .flow = f, .origin = p->payload - from, .from = from,
		.to = min(from + p->len, MAX_WIRE + 5), /* The parser gives up within one record header of MAX_WIRE. */
	};

	/* Pages sent with sendfile can still be written to. From here on, the packet holds a copy. */
	if (bpf_skb_pull_data(skb, s.origin + s.to))
		return false;
	if (bpf_loop(min(s.to, f->state == FLOW_HELLO ? f->kept : seen) - from, compare_step, &s, 0) < 0 || parser->reason)
		return false;
	if (f->state != FLOW_HELLO)
		return true;

	bpf_loop(MAX_CHUNKS, remember_step, &s, 0);
	if (f->kept < s.to)
		return false; /* No memory for now. */
	bpf_loop(MAX_WIRE + 5, parse_step, &s, 0);
	if (parser->reason == REASON_NOT_TLS && f->lane == LANE_OPAQUE) {
		parser->reason = REASON_NONE;
		parser->done = true;
	}
	if (parser->done) {
		f->state = FLOW_UNACKED;
		if (f->lane == LANE_TLS)
			report(f, EVENT_OPEN, REASON_NONE);
	}
	return !parser->reason && (parser->done || parser->seen >= s.to);
}

/* Raises a count of stream bytes to cover a segment. A lost update is made good by the next. */
static __always_inline void count_stream(__u64 *bytes, __u32 base, const struct packet *p)
{
	__u64 known = *bytes;
	__s32 more = p->seq + (p->flags & TCP_SYN ? 1 : 0) + p->len - base - (__u32)known;

	if (p->len && more > 0)
		*bytes = known + more;
}

/* Follows the close of a TCP connection, and says whether this packet is its last. */
static __always_inline bool is_last(struct flow *f, const struct packet *p, enum direction dir)
{
	if (p->flags & TCP_RST)
		return true;
	if (dir == OUTBOUND) {
		if (p->flags & TCP_FIN)
			f->fin_out = true;
		if (f->fin_in && p->ack == f->base_in + (__u32)f->conn.bytes_in + 1)
			f->fin_in_acked = true;
	} else {
		if (p->flags & TCP_FIN)
			f->fin_in = true;
		if (f->fin_out && p->ack == f->base_out + (__u32)f->conn.bytes_out + 1)
			f->fin_out_acked = true;
	}
	return f->fin_in_acked && f->fin_out_acked;
}

static __always_inline int tcp_out(struct __sk_buff *skb, const struct packet *p, struct flow *f)
{
	if (is_syn(p)) {
		if (f && f->base_out != p->seq + 1) {
			end_flow(&p->key, f, REASON_NONE); /* The port is being used again. */
			f = NULL;
		}
		if (!f)
			f = new_flow(p);
	} else if (f && !f->answered && !(p->flags & TCP_RST)) {
		return drop(); /* It could belong to an earlier connection, which the server still holds. */
	}
	if (!f) {
		if (!(p->flags & TCP_RST))
			reset_client(skb, p);
		return drop();
	}

	if (f->state != FLOW_OPEN && (p->len || p->flags & TCP_URG)) {
		if (f->state == FLOW_NEW || __sync_val_compare_and_swap(&f->busy, 0, 1))
			return drop();

		bool pass = false;

		if (p->flags & TCP_URG)
			f->parser.reason = REASON_URGENT; /* The server would take a byte out of the stream. */
		else
			pass = check_segment(skb, p, f);

		enum reason reason = f->parser.reason;

		if (reason) {
			__u32 next = f->base_out + f->conn.bytes_out;

			end_flow(&p->key, f, reason);
			reset_client(skb, p);
			return write_reset(skb, p, OUTBOUND, next, p->ack) ? TC_ACT_OK : drop();
		}
		__sync_lock_test_and_set(&f->busy, 0);
		if (!pass)
			return drop();
	}

	count_stream(&f->conn.bytes_out, f->base_out, p);
	f->conn.last_ns = bpf_ktime_get_ns();
	if (is_last(f, p, OUTBOUND))
		end_flow(&p->key, f, REASON_NONE);
	return TC_ACT_OK;
}

SEC("tc")
int gate_out(struct __sk_buff *skb)
{
	struct packet p = {};

	if (!parse_packet(skb, ETH_HLEN, OUTBOUND, &p))
		return drop();

	struct flow *f = bpf_map_lookup_elem(&flows_v1, &p.key);

	if (p.key.remote.proto == IPPROTO_TCP)
		return tcp_out(skb, &p, f);
	if (p.key.remote.proto != IPPROTO_UDP)
		return drop();
	if (!f)
		f = new_flow(&p);
	if (!f)
		return drop();
	__sync_fetch_and_add(&f->conn.bytes_out, p.len);
	f->conn.last_ns = bpf_ktime_get_ns();
	return TC_ACT_OK;
}

/* "Unreachable", "too big" and "time exceeded" let a sender fail at once or shrink its packets. None is answered. */
static __always_inline bool is_icmp_error(const struct packet *p)
{
	if (p->ipv6)
		return p->key.remote.proto == IPPROTO_ICMPV6 && p->flags >= 1 && p->flags <= 3;
	return p->key.remote.proto == IPPROTO_ICMP && (p->flags == 3 || p->flags == 11);
}

SEC("tc")
int gate_in(struct __sk_buff *skb)
{
	struct packet p = {};

	if (!parse_packet(skb, ETH_HLEN, INBOUND, &p))
		return drop();

	bool tcp = p.key.remote.proto == IPPROTO_TCP;
	struct flow *f = bpf_map_lookup_elem(&flows_v1, &p.key);

	if (!f) {
		if (is_icmp_error(&p) || (tcp && p.flags & TCP_RST)) /* Our own resets come this way too. */
			return TC_ACT_OK;
		/* A download whose flow was cut would otherwise wait for ever. */
		if (tcp && (p.flags & (TCP_SYN | TCP_ACK)) == TCP_ACK && write_reset(skb, &p, INBOUND, p.seq, p.ack))
			return TC_ACT_OK;
		return drop();
	}
	f->conn.last_ns = bpf_ktime_get_ns();
	if (!tcp) {
		__sync_fetch_and_add(&f->conn.bytes_in, p.len);
		return TC_ACT_OK;
	}

	__u32 acked = p.ack - f->base_out;

	if (p.flags & TCP_SYN) {
		if (!(p.flags & TCP_ACK) || acked > f->conn.bytes_out)
			return drop();
		f->base_in = p.seq + 1;
		f->answered = true;
	}
	if (f->answered)
		count_stream(&f->conn.bytes_in, f->base_in, &p);
	if (f->state == FLOW_UNACKED && f->answered && p.flags & TCP_ACK && acked >= f->parser.seen && acked < MAX_WINDOW &&
	    !__sync_val_compare_and_swap(&f->busy, 0, 1)) {
		f->state = FLOW_OPEN;
		forget_hello(f->conn.id);
	}
	if (is_last(f, &p, INBOUND))
		end_flow(&p.key, f, REASON_NONE);
	return TC_ACT_OK;
}
