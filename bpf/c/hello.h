/*
 * The ClientHello parser: a state machine that can stop at any byte, with all its state in the flow.
 * It accepts exactly what package sni accepts.
 */
#pragma once

#include "maps.h"

#define MAX_HELLO (16 << 10)
#define MAX_RECORD (16 << 10)
#define MAX_WIRE (32 << 10)
#define MAX_NAME 253
#define MAX_CHUNKS (MAX_WIRE / CHUNK_SIZE + 1)

enum field {
	FIELD_HEADER, /* The handshake's type and length. */
	FIELD_SESSION_LEN,
	FIELD_SUITES_LEN,
	FIELD_COMPRESSION_LEN,
	FIELD_EXTENSIONS_LEN,
	FIELD_EXTENSION, /* An extension's type and length. */
	FIELD_LIST_LEN,
	FIELD_NAME_HEADER, /* A name's type and length. */
	FIELD_NAME,
};

/* One segment, as the callbacks of bpf_loop see it. Positions count from the start of the client's stream. */
struct segment {
	struct __sk_buff *skb;
	struct flow *flow;
	__u32 origin; /* Added to a position, this gives an offset in the skb. */
	__u32 from, to;
};

static __always_inline void start_parser(struct parser *p)
{
	p->field = FIELD_HEADER;
	p->need = 4;
	p->message_left = 4;
}

static __always_inline enum reason expect(struct parser *p, __u32 skip, enum field field, __u32 size)
{
	p->skip = skip;
	p->field = field;
	p->need = size;
	p->value = 0;
	if (skip == p->message_left && (field == FIELD_EXTENSION || field == FIELD_EXTENSIONS_LEN))
		return REASON_NONE; /* The hello may end here. */
	return skip + size > p->message_left ? REASON_MALFORMED : REASON_NONE;
}

static __always_inline enum reason end_field(struct flow *f)
{
	struct parser *p = &f->parser;
	__u32 v = p->value;

	switch (p->field) {
	case FIELD_HEADER:
		if (v >> 24 != 1)
			return REASON_MALFORMED;
		p->message_left = v & 0xffffff;
		if (p->message_left + 4 > MAX_HELLO)
			return REASON_TOO_LARGE;
		return expect(p, 2 + 32, FIELD_SESSION_LEN, 1);
	case FIELD_SESSION_LEN:
		return expect(p, v, FIELD_SUITES_LEN, 2);
	case FIELD_SUITES_LEN:
		return expect(p, v, FIELD_COMPRESSION_LEN, 1);
	case FIELD_COMPRESSION_LEN:
		return expect(p, v, FIELD_EXTENSIONS_LEN, 2);
	case FIELD_EXTENSIONS_LEN:
		return v != p->message_left ? REASON_MALFORMED : expect(p, 0, FIELD_EXTENSION, 4);
	case FIELD_EXTENSION:
		if (v >> 16)
			return expect(p, v & 0xffff, FIELD_EXTENSION, 4);
		if (p->name_len)
			return REASON_TWO_NAMES;
		p->outer = v;
		return expect(p, 0, FIELD_LIST_LEN, 2);
	case FIELD_LIST_LEN:
		if (v + 2 != p->outer)
			return REASON_MALFORMED;
		p->outer = v;
		return expect(p, 0, FIELD_NAME_HEADER, 3);
	case FIELD_NAME_HEADER:
		if (v == 0 || v > MAX_NAME || v + 3 > p->outer) /* A type other than host_name makes v large. */
			return REASON_MALFORMED;
		return v + 3 < p->outer ? REASON_TWO_NAMES : expect(p, 0, FIELD_NAME, v);
	default:
		if ((v & 0xff) == '.')
			return REASON_MALFORMED;
		if (!bpf_map_lookup_elem(&names_v1, &f->conn.site))
			return REASON_WRONG_NAME;
		return expect(p, 0, FIELD_EXTENSION, 4);
	}
}

static __always_inline enum reason read_field_byte(struct flow *f, __u8 byte)
{
	struct parser *p = &f->parser;

	if (p->field == FIELD_NAME) {
		if (byte <= ' ' || byte > '~')
			return REASON_MALFORMED;
		f->conn.site.name[p->name_len++ % NAME_SIZE] = byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
	}
	p->value = p->value << 8 | byte;
	return --p->need ? REASON_NONE : end_field(f);
}

static __always_inline enum reason read_record_header_byte(struct parser *p, __u8 byte)
{
	__u8 at = p->header_len++;

	if ((at == 0 && byte != 22) || (at == 1 && byte != 3))
		return p->seen <= 2 ? REASON_NOT_TLS : REASON_MALFORMED;
	p->header_value = p->header_value << 8 | byte;
	if (at < 4)
		return REASON_NONE;
	p->header_len = 0;
	p->record_left = p->header_value & 0xffff;
	if (!p->record_left)
		return REASON_MALFORMED;
	return p->record_left > MAX_RECORD || p->seen + p->record_left > MAX_WIRE ? REASON_TOO_LARGE : REASON_NONE;
}

static __always_inline __u32 min(__u32 a, __u32 b)
{
	return a < b ? a : b;
}

/* Consumes one byte, or one run of bytes that do not matter. */
static long parse_step(__u32 index, struct segment *s)
{
	struct flow *f = s->flow;
	struct parser *p = &f->parser;
	__u8 byte = 0;

	if (p->seen >= s->to)
		return 1;
	if (p->record_left && p->skip) {
		__u32 n = min(min(p->skip, p->record_left), s->to - p->seen);

		p->seen += n;
		p->skip -= n;
		p->record_left -= n;
		p->message_left -= n;
	} else if (bpf_skb_load_bytes(s->skb, s->origin + p->seen++, &byte, 1)) {
		p->reason = REASON_MALFORMED;
	} else if (!p->record_left) {
		p->reason = read_record_header_byte(p, byte);
	} else {
		p->record_left--;
		p->message_left--;
		p->reason = read_field_byte(f, byte);
	}
	if (p->reason)
		return 1;
	if (p->message_left)
		return 0;
	if (p->record_left)
		p->reason = REASON_MALFORMED;
	else if (!p->name_len)
		p->reason = REASON_NO_NAME;
	else
		p->done = true;
	return 1;
}

/* Copies the next part of the segment that falls into one chunk. */
static long remember_step(__u32 index, struct segment *s)
{
	struct flow *f = s->flow;
	__u32 from = f->kept;
	struct chunk_key key = { .flow_id = f->conn.id, .index = from / CHUNK_SIZE };
	__u64 at = from % CHUNK_SIZE;

	if (from >= s->to || (!at && bpf_map_update_elem(&hellos_v1, &key, &zeros, BPF_ANY)))
		return 1;

	struct chunk *chunk = bpf_map_lookup_elem(&hellos_v1, &key);
	__u64 last = min(CHUNK_SIZE - at, s->to - from) - 1;

	/* The verifier of Linux 6.1 must see that the length is not zero, and the compiler must not drop the check. */
	asm volatile("" : "+r"(last));
	if (!chunk || last >= CHUNK_SIZE || bpf_skb_load_bytes(s->skb, s->origin + from, chunk->bytes + at, last + 1))
		return 1;
	f->kept = from + last + 1;
	return 0;
}

/* Compares one byte of a retransmission with the byte that first stood in its place. */
static long compare_step(__u32 index, struct segment *s)
{
	__u32 at = s->from + index;
	struct chunk_key key = { .flow_id = s->flow->conn.id, .index = at / CHUNK_SIZE };
	struct chunk *chunk = bpf_map_lookup_elem(&hellos_v1, &key);
	__u8 byte = 0;

	if (chunk && !bpf_skb_load_bytes(s->skb, s->origin + at, &byte, 1) && byte == chunk->bytes[at % CHUNK_SIZE])
		return 0;
	s->flow->parser.reason = REASON_RETRANSMISSION;
	return 1;
}

static long forget_step(__u32 index, __u64 *flow_id)
{
	struct chunk_key key = { .flow_id = *flow_id, .index = index };

	return bpf_map_delete_elem(&hellos_v1, &key) != 0;
}

static __always_inline void forget_hello(__u64 flow_id)
{
	bpf_loop(MAX_CHUNKS, forget_step, &flow_id, 0);
}
