/* The maps of one sandbox, and the types that Go shares. A new layout or meaning changes a map's version. */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/in.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define NAME_SIZE 256
#define CHUNK_SIZE 512
#define EVENTS_SIZE (1 << 20)

/* Ports on the sandbox's loopback, low enough to stay clear of the workload's own servers. */
enum steer_port {
	PORT_RELAY = 1,
	PORT_DNS = 2,
};

/* Socket marks, in a namespace that another engine has made (adopt.c). */
enum mark {
	MARK_OWN = 0x5b000000, /* The relay's and the resolver's. */
	MARK_GATED,            /* The packet has been to the gate. */
};

enum lane {
	LANE_CLOSED,
	LANE_TLS,    /* The client must open with a hello that carries a granted name. */
	LANE_OPAQUE, /* The same if it opens with a hello; anything else passes. */
	LANE_ANY,    /* Nothing is read. */
	LANE_RELAY,
	LANE_LOCAL, /* The sandbox's own address. */
};

enum reason {
	REASON_NONE,
	REASON_NO_GRANT,
	REASON_NOT_TLS,
	REASON_MALFORMED,
	REASON_NO_NAME,
	REASON_TWO_NAMES,
	REASON_TOO_LARGE,
	REASON_WRONG_NAME,
	REASON_RETRANSMISSION,
	REASON_URGENT,
	REASON_TABLE_FULL,
	REASON_NOT_ADMITTED,
};

/* IPv4 is stored v4-mapped. */
struct addr {
	__u8 bytes[16];
} __attribute__((aligned(4)));

struct endpoint {
	struct addr addr;
	__u16 port; /* Host byte order, as are all ports in maps. */
	__u8 proto;
	__u8 pad; /* Always zero: the kernel hashes padding too. */
};

struct site {
	struct endpoint endpoint;
	char name[NAME_SIZE]; /* Lower case, zero-filled. */
};

struct range_key {
	__u32 bits; /* Counts from port. */
	__u16 port; /* Zero stands for every port. */
	__u8 proto;
	__u8 pad;
	struct addr addr;
};

struct flow_key {
	struct endpoint remote;
	struct addr local;
	__u16 local_port;
	__u8 pad[2];
};

struct process {
	__u32 pid; /* In the host's namespace. */
	char comm[16];
	__u32 cgroup; /* The lower half of its id. */
	__u32 pad;
};

/* Who opened a socket, and where it asked to go. */
struct owner {
	__u64 id;
	__u64 since_ns;
	struct process process;
	struct endpoint wanted;
};

/* What the audit needs to know of a connection. */
struct conn {
	__u64 id;
	__u64 first_ns;
	__u64 last_ns;
	__u64 bytes_out; /* Payload, without retransmissions. */
	__u64 bytes_in;
	struct process process;
	struct site site;
};

/* The hello parser's place in the client's stream. */
struct parser {
	__u32 seen;         /* Stream bytes consumed. */
	__u32 record_left;  /* Bytes left in the current record. */
	__u32 message_left; /* Bytes left in the hello. */
	__u32 skip;         /* Bytes to pass over before the next field. */
	__u32 need;         /* Bytes left in that field. */
	__u32 value;        /* What has been read of it. */
	__u32 outer;        /* The length of whatever encloses it. */
	__u32 name_len;
	__u32 header_value;
	__u8 header_len; /* Bytes read of a record's header. */
	__u8 field;
	__u8 done;
	__u8 reason;
};

enum flow_state {
	FLOW_NEW,     /* Being filled in. */
	FLOW_HELLO,   /* The client's first bytes are being read. */
	FLOW_UNACKED, /* They passed, but the server may not have them yet. */
	FLOW_OPEN,
};

struct flow {
	struct conn conn;
	struct parser parser;
	__u32 base_out; /* Sequence number of the first payload byte, each way. */
	__u32 base_in;
	__u32 kept; /* Stream bytes copied to hellos_v1. */
	__u32 busy; /* Set while a CPU works on the hello. */
	__u8 state;
	__u8 lane;
	__u8 answered; /* The server accepted this very SYN. */
	__u8 orphaned; /* The workload closed the socket. */
	__u8 fin_out, fin_out_acked, fin_in, fin_in_acked;
};

struct chunk_key {
	__u64 flow_id;
	__u64 index;
};

/* Only the first half is used: the verifier checks an offset and a length apart, and cannot see that their sum fits. */
struct chunk {
	__u8 bytes[2 * CHUNK_SIZE];
};

enum event_kind {
	EVENT_OPEN,
	EVENT_END,
	EVENT_REFUSED,
};

struct event {
	struct conn conn;
	enum event_kind kind;
	enum reason reason;
};

struct counters {
	__u64 last_id;
	__u64 lost_events;
	__u64 dropped_packets;
};

/* No map is preallocated: that would cost a sandbox tens of milliseconds and megabytes. */
#define MAP(kind, name, key_type, value_type, size)     \
	struct {                                        \
		__uint(type, kind);                     \
		__uint(map_flags, BPF_F_NO_PREALLOC);   \
		__uint(max_entries, size);              \
		__type(key, key_type);                  \
		__type(value, value_type);              \
	} name SEC(".maps")

MAP(BPF_MAP_TYPE_HASH, grants_v1, struct endpoint, enum lane, 65536);
MAP(BPF_MAP_TYPE_HASH, names_v1, struct site, __u8, 65536);
MAP(BPF_MAP_TYPE_LPM_TRIE, ranges_v1, struct range_key, enum lane, 1 << 20);
MAP(BPF_MAP_TYPE_HASH, flows_v1, struct flow_key, struct flow, 32768);
MAP(BPF_MAP_TYPE_HASH, owners_v1, struct flow_key, struct owner, 16384);
MAP(BPF_MAP_TYPE_HASH, hellos_v1, struct chunk_key, struct chunk, 16384);
/* Who has sent a datagram in, and when. They may be answered (adopt.c). */
MAP(BPF_MAP_TYPE_HASH, callers_v1, struct flow_key, __u64, 1024);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct counters);
} counters_v1 SEC(".maps");

/* Set by the ring's reader before it stops making rounds. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} asleep_v1 SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, EVENTS_SIZE);
} events_v1 SEC(".maps");

/* The first value of new entries, which are too large for the stack. */
static const struct chunk zeros;
_Static_assert(sizeof(struct flow) <= sizeof(zeros), "zeros must cover a flow");

/* These keep types that no map names in the BTF, from which the Go side is generated. */
const struct event *unused_event;
const enum steer_port *unused_steer_port;
const enum mark *unused_mark;
const enum flow_state *unused_flow_state;

static __always_inline struct counters *counters(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&counters_v1, &zero);
}

static __always_inline void current_process(struct process *who)
{
	who->pid = bpf_get_current_pid_tgid() >> 32;
	who->cgroup = bpf_get_current_cgroup_id();
	bpf_get_current_comm(who->comm, sizeof(who->comm));
}

static __always_inline __u64 next_id(void)
{
	struct counters *c = counters();

	return c ? __sync_fetch_and_add(&c->last_id, 1) + 1 : 0;
}

/* A grant for the endpoint comes first, then a range for its port, then a range for every port. */
static __noinline __attribute__((unused)) enum lane lane_of(const struct endpoint *to)
{
	enum lane *lane = bpf_map_lookup_elem(&grants_v1, to);

	if (lane)
		return *lane;

	struct range_key key = { .bits = 32 + 128, .port = to->port, .proto = to->proto, .addr = to->addr };

	lane = bpf_map_lookup_elem(&ranges_v1, &key);
	if (lane)
		return *lane;
	key.port = 0;
	lane = bpf_map_lookup_elem(&ranges_v1, &key);
	return lane ? *lane : LANE_CLOSED;
}

/* Refusals may fill only half of the ring, so that a flood of them cannot push out the rest. */
static __always_inline struct event *new_event(enum event_kind kind, enum reason reason)
{
	struct event *e = NULL;

	if (kind != EVENT_REFUSED || bpf_ringbuf_query(&events_v1, BPF_RB_AVAIL_DATA) < EVENTS_SIZE / 2)
		e = bpf_ringbuf_reserve(&events_v1, sizeof(*e), 0);
	if (!e) {
		struct counters *c = counters();

		if (c)
			__sync_fetch_and_add(&c->lost_events, 1);
		return NULL;
	}
	e->kind = kind;
	e->reason = reason;
	return e;
}

/* Someone is waiting to hear of a refusal. The rest waits for the reader's next round, which saves a wake-up. */
static __always_inline void submit(struct event *e)
{
	__u32 zero = 0, *asleep = bpf_map_lookup_elem(&asleep_v1, &zero);
	bool wake = e->kind == EVENT_REFUSED || bpf_ringbuf_query(&events_v1, BPF_RB_AVAIL_DATA) > EVENTS_SIZE / 8;

	if (asleep && *asleep) {
		*asleep = false;
		wake = true;
	}
	bpf_ringbuf_submit(e, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Reports a refusal for which there is no flow. */
static __noinline void report_refusal(const struct endpoint *to, const struct process *who, enum reason reason)
{
	struct event *e = new_event(EVENT_REFUSED, reason);

	if (!e)
		return;
	__builtin_memset(&e->conn, 0, sizeof(e->conn));
	e->conn.id = next_id();
	e->conn.first_ns = e->conn.last_ns = bpf_ktime_get_ns();
	e->conn.process = *who;
	e->conn.site.endpoint = *to;
	submit(e);
}
